"""A pretrained model and its tokenizer, from the Hub or a folder. No remote code runs."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from transformers import CONFIG_MAPPING, AutoModelForCausalLM, AutoTokenizer, PreTrainedConfig
from transformers.activations import NewGELUActivation
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from lyot_ray.errors import InputError
from lyot_ray.fingerprint import DIGITS
from lyot_ray.limits import usable_memory
from lyot_ray.model.architectures import DROPOUT, quietly
from lyot_ray.model.config import ModelConfig, description_key
from lyot_ray.stock import HELD, fetched
from lyot_ray.tasks.tokens import MARK, Tokens
from lyot_ray.tasks.vocabulary import SYMBOLS

ADDED_TOKENS = SYMBOLS[:3]
ABOUT_ITS_FILES = ("_", "auto_map", "attn_impl", "experts_impl", "transformers_", "lyot_ray")
"""How the keys begin that say where a config came from, or name code to fetch."""
LOADING = {"trust_remote_code": False, "dtype": torch.float32, "attn_implementation": "sdpa"}
BYTES_TO_LOAD = 12
"""For each weight: itself, and two copies on its way to the workers."""


def described(name: str) -> dict[str, Any]:
    """The settings that follow from it. What a config needs besides is then in the stock."""
    files = sorted(Path(name).iterdir()) if Path(name).is_dir() else []
    return _described(name, tuple((f.name, f.stat().st_mtime_ns) for f in files if f.is_file()))


@cache
def _described(name: str, _files: object) -> dict[str, Any]:
    source, description, model = _loaded(name)
    HELD[description_key(source)], config = description, model.config
    return {
        **{"source": source, "architecture": config.model_type, "n_embd": config.hidden_size},
        **{"n_layer": config.num_hidden_layers, "n_head": config.num_attention_heads},
        "n_positions": min(config.max_position_embeddings, 65_536),
    }


def loaded_again(shape: ModelConfig) -> tuple[bytes, Any]:
    source, description, model = _loaded(str(shape.pretrained))
    if source != shape.source():
        raise InputError(f"{shape.pretrained} no longer has the weights that this run began from")
    return description, model


def weights_file(shape: ModelConfig) -> bytes:
    return safetensors.torch.save(_distinct_weights(loaded_again(shape)[1]))


def first_weights(shape: ModelConfig) -> dict[str, Tensor]:
    """Under transformers' names."""
    return safetensors.torch.load(fetched(shape.weights_key, lambda: weights_file(shape)))


def build_pretrained(shape: ModelConfig, seed: int) -> Any:
    """With random weights, which a checkpoint's or its first ones then replace."""
    config = _config(shape.description["config"])
    config.hidden_size = shape.n_embd  # a miniature's is smaller
    for name in filter(DROPOUT.search, config.to_dict()) if shape.dropout is not None else ():
        setattr(config, name, shape.dropout)
    with torch.random.fork_rng(devices=[]), quietly():
        torch.default_generator.manual_seed(seed)
        model = AutoModelForCausalLM.from_config(config, **LOADING)
    for name, module in list(model.named_modules()):
        if isinstance(module, NewGELUActivation):  # the same function, in one kernel
            model.set_submodule(name, torch.nn.GELU(approximate="tanh"))
    return model


def load_named_weights(model: Any, state: Mapping[str, Tensor], tokens: Tokens) -> None:
    """Under transformers' names, with or without rows for the added tokens."""
    for name, own in _distinct_weights(model).items():
        if name not in state:
            raise InputError(f"it lacks {name}")
        given = state[name]
        if len(own) == len(tokens) == len(given) + len(ADDED_TOKENS):
            given = torch.cat([given, given[[_pattern(tokens)] * len(ADDED_TOKENS)]])
        if given.shape != own.shape:
            raise InputError(f"its {name} is {list(given.shape)}, and not {list(own.shape)}")
        own.copy_(given)


def _pattern(tokens: Tokens) -> int:
    """The token that Meta starts each added one as."""
    spelled = tokens.tokenizer.encode("<<", add_special_tokens=False).ids
    return int(tokens.tokenizer.token_to_id("<<") or spelled[-1])


def _distinct_weights(model: Any) -> dict[str, Tensor]:
    """A tied head goes by its embedding's name."""
    firsts = {id(each): name for name, each in reversed(model.state_dict(keep_vars=True).items())}
    return {name: each for name, each in model.state_dict().items() if name in firsts.values()}


def _about_the_model(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in settings.items() if not k.startswith(ABOUT_ITS_FILES)}


def _config(settings: Mapping[str, Any]) -> Any:
    return CONFIG_MAPPING[settings["model_type"]].from_dict(_about_the_model(settings))


def _loaded(name: str) -> tuple[str, bytes, Any]:
    """A copy that was downloaded before comes first, so the Hub can't change a sweep's weights."""
    with _named(name), quietly(), torch.random.fork_rng(devices=[]):
        with suppress(Exception):
            return _read(name, local_files_only=True)
        return _read(name)


def _read(name: str, **where: bool) -> tuple[str, bytes, Any]:
    """Its hash, what builds it and reads text for it, and the model with Coconut's tokens."""
    settings = _about_the_model(PreTrainedConfig.get_config_dict(name, **where)[0])
    if not settings:
        raise InputError("it has no config.json")
    if (kind := settings.get("model_type")) not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise InputError(f"{kind} is none of transformers' own causal models")
    if "quantization_config" in settings:
        raise InputError("it is quantised, and training needs whole weights")
    with torch.device("meta"):
        size = AutoModelForCausalLM.from_config(_config(settings), **LOADING).num_parameters()
    if size * BYTES_TO_LOAD > usable_memory():
        raise InputError(f"its {size:,} weights don't fit {usable_memory() / 1e9:.1f} GB of memory")
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False, **where)
    if tokenizer.eos_token_id is None or MARK not in tokenizer.decode(tokenizer.encode(MARK)):
        raise InputError(f"it needs a tokenizer that has an end token, and can spell {MARK}")
    model, report = AutoModelForCausalLM.from_pretrained(
        name, config=_config(settings), output_loading_info=True, **LOADING, **where
    )
    if lacking := sorted(report["missing_keys"]):
        raise InputError(f"it lacks the weight {lacking[0]}")

    known = max((backend := tokenizer.backend_tokenizer).get_vocab().values()) + 1
    backend.add_special_tokens(list(ADDED_TOKENS))
    tokens = Tokens.of(backend.to_str(), tokenizer.eos_token_id)
    model.resize_token_embeddings(len(tokens), mean_resizing=False)
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        for weight in layer.parameters():
            weight.data[known:] = weight.data[_pattern(tokens)]
    found = sha256(json.dumps([settings, tokens.words, tokens.end], sort_keys=True).encode())
    for weight in _distinct_weights(model).values():
        found.update(weight.contiguous().numpy().data)
    description = {"config": settings | {"vocab_size": len(tokens)}, "end": tokens.end}
    description |= {"tokenizer": backend.to_str(), "weights": model.num_parameters()}
    return f"weights:{found.hexdigest()[:DIGITS]}", json.dumps(description).encode(), model


@contextmanager
def _named(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"pretrained={name} can't be used: {error}") from None
    except Exception as error:  # the Hub's, its HTTP client's, and those of any damaged file
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"pretrained={name} is no model on the Hub or in a folder: {cause}"
        ) from None
