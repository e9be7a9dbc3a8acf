"""A pretrained model and its tokenizer, from the Hub or a folder. No remote code runs."""

import copy
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from datetime import date
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers import CONFIG_MAPPING, AutoModelForCausalLM, AutoTokenizer, PreTrainedConfig
from transformers.activations import NewGELUActivation
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.utils import cached_file, find_adapter_config_file

from lyot_ray import hub
from lyot_ray.cache import IN_MEMORY, read_or_make
from lyot_ray.errors import InputError
from lyot_ray.fingerprint import DIGITS, short_hash
from lyot_ray.limits import usable_memory
from lyot_ray.model.architectures import DROPOUT, import_architecture, quietly
from lyot_ray.model.config import ModelConfig, description_key
from lyot_ray.model.named_weights import ADDED_TOKENS, distinct_weights, start_added_tokens
from lyot_ray.records import LINEAGE_NAME
from lyot_ray.tasks.tokens import MARK, Tokens

ABOUT_ITS_FILES = ("_", "auto_map", "attn_impl", "experts_impl", "transformers_", "lyot_ray")
"""How the keys begin that say where a config came from, or name code to fetch."""
LOADING = {"trust_remote_code": False, "dtype": torch.float32}
BYTES_TO_LOAD = 12
"""A weight's own bytes, and those of two copies on its way to the workers."""
MOST_POSITIONS = 65_536
NOT_COMPUTED = re.compile(r"_token_id$|^use_cache$|^initializer_range$|^summary_")
WINDOW = re.compile(r"(sliding_window|window_size|attention_chunk_size)$")
TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
TEMPLATES_DAY = date(2024, 7, 26)
"""Some chat templates write today's date, which would make each day's prompts differ."""


class UnusableModelError(InputError):
    """A model whose files were read, where asking the Hub for more of them wouldn't help."""


def described(name: str, revision: str | None = None) -> dict[str, Any]:
    """The settings that follow from a pretrained model. Its description is then in the cache."""
    files = sorted(Path(name).iterdir()) if Path(name).is_dir() else []
    if files and revision:
        raise InputError(f"{name} is a folder, and only a model on the Hub has a revision")
    changes = tuple((file.name, file.stat().st_mtime_ns) for file in files if file.is_file())
    return _described(name, revision, changes)


@cache
def _described(name: str, revision: str | None, _files: object) -> dict[str, Any]:
    source, description, model = _loaded(name, revision)
    IN_MEMORY[description_key(source)], config = description, model.config
    positions = getattr(config, "max_position_embeddings", MOST_POSITIONS)
    return {
        **{"source": source, "architecture": config.model_type, "n_embd": config.hidden_size},
        **{"n_layer": config.num_hidden_layers, "n_head": config.num_attention_heads},
        "n_positions": min(positions, MOST_POSITIONS),
    }


def loaded_again(shape: ModelConfig) -> tuple[bytes, Any]:
    source, description, model = _loaded(str(shape.pretrained), shape.revision)
    if not source.startswith(str(shape.source())):
        raise InputError(
            f"{shape.pretrained} no longer has the weights and tokenizer that this run began from"
        )
    return description, model


def weights_file(shape: ModelConfig) -> bytes:
    return safetensors.torch.save(distinct_weights(loaded_again(shape)[1]))


def first_weights(shape: ModelConfig) -> dict[str, Tensor]:
    """A pretrained model's weights, under transformers' names."""
    return safetensors.torch.load(read_or_make(str(shape.weights_key), lambda: weights_file(shape)))


def windows_of(config: Any) -> dict[int, list[str]]:
    """The sizes of a config's windows of attention, each with the names that set it."""
    windows: dict[int, list[str]] = {}
    for name, value in config.to_dict().items():
        if WINDOW.search(name) and type(value) is int and value > 0:
            windows.setdefault(value, []).append(name)
    return windows


def build_described(shape: ModelConfig, seed: int | None, window: int | None = None) -> Any:
    """The model of a saved config, with random weights, or with no seed with zeros.

    `window` takes the place of any window of attention that the model has.
    """
    config = _config(shape.description["config"])
    _narrow(config, shape.n_embd)
    if window:
        for size, names in windows_of(config).items():
            config.update(dict.fromkeys(names, min(size, window)))
    if shape.dropout is not None:
        config.update(dict.fromkeys(filter(DROPOUT.search, config.to_dict()), shape.dropout))
    with torch.random.fork_rng(devices=[]), quietly():
        torch.default_generator.manual_seed(seed or 0)
        with _Undrawn() if seed is None else nullcontext():
            model = AutoModelForCausalLM.from_config(config, **LOADING)
    for name, module in list(model.named_modules()):
        if isinstance(module, NewGELUActivation):  # the same function, in one kernel
            model.set_submodule(name, torch.nn.GELU(approximate="tanh"))
    return model


class _Undrawn(TorchFunctionMode):
    """Gives zeros in place of random weights, which take a minute for each billion."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") not in ("normal_", "uniform_", "kaiming_uniform_"):
            return func(*args, **kwargs)
        tensor = args[0] if args else kwargs["tensor"]
        return (
            tensor.detach().zero_() if isinstance(tensor, nn.Parameter) else func(*args, **kwargs)
        )


def _narrow(config: Any, width: int) -> None:
    """A miniature's heads are narrower, so they take fewer of any factors for their rotations."""
    rope = getattr(config, "rope_parameters", None) or {}
    for key in ("short_factor", "long_factor"):
        if key in rope and not getattr(config, "head_dim", None):
            rope[key] = rope[key][: -(-len(rope[key]) * width // config.hidden_size)]
    if getattr(config, "rotary_dim", None):
        config.rotary_dim = min(config.rotary_dim, width // config.num_attention_heads)
    if getattr(config, "word_embed_proj_dim", None) == config.hidden_size:
        config.word_embed_proj_dim = width
    config.hidden_size = width


def differing_option(shape: ModelConfig, other: ModelConfig) -> str | None:
    """A value of their configs by which the same weights would compute something else."""
    ours, theirs = (_config(each.description["config"]) for each in (shape, other))
    known = type(ours)().to_dict().keys() - PreTrainedConfig().to_dict().keys()
    for name in sorted(known):
        is_idle = DROPOUT.search(name) or NOT_COMPUTED.search(name)
        if not is_idle and getattr(ours, name, None) != getattr(theirs, name, None):
            return f"{name}={getattr(theirs, name, None)}"
    return None


def _about_the_model(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in settings.items() if not k.startswith(ABOUT_ITS_FILES)}


def _config(settings: Mapping[str, Any]) -> Any:
    import_architecture(settings["model_type"])
    own = copy.deepcopy(_about_the_model(settings))
    return CONFIG_MAPPING[settings["model_type"]].from_dict(own)


def _loaded(name: str, revision: str | None) -> tuple[str, bytes, Any]:
    """A copy that was downloaded before comes first, so the Hub can't change a sweep's weights."""
    with _named(name), quietly(), torch.random.fork_rng(devices=[]):
        try:
            return _read(name, revision=revision, local_files_only=True)
        except Exception as error:
            if Path(name).is_dir() or isinstance(error, UnusableModelError):
                raise
        return _read(name, revision=revision)


def _read(name: str, **where: Any) -> tuple[str, bytes, Any]:
    """A model's hash, its description, and the model itself with Coconut's tokens."""
    settings, is_our_export = _checked_settings(name, **where)
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False, **where)
    if tokenizer.eos_token_id is None or MARK not in tokenizer.decode(tokenizer.encode(MARK)):
        raise InputError(f"it needs a tokenizer that has an end token, and can spell {MARK}")
    model, report = AutoModelForCausalLM.from_pretrained(
        name, config=_config(settings), output_loading_info=True, **LOADING, **where
    )
    if lacking := sorted(report["missing_keys"]):
        raise InputError(f"it lacks the weight {lacking[0]}")
    embeddings = model.get_input_embeddings().weight
    if (
        getattr(model.config, "tie_word_embeddings", False)
        and model.get_output_embeddings().weight is not embeddings
    ):
        # Its weights hold a head of their own, which transformers keeps whatever the config says.
        settings["tie_word_embeddings"] = model.config.tie_word_embeddings = False

    backend, rows = tokenizer.backend_tokenizer, len(embeddings)
    known = max(backend.get_vocab().values()) + 1
    backend.add_special_tokens(list(ADDED_TOKENS))
    tokens = Tokens.of(backend.to_str(), tokenizer.eos_token_id)
    model.resize_token_embeddings(len(tokens), mean_resizing=False)
    start_added_tokens(model, tokens, min(known, rows))

    description = {
        "config": settings | {"vocab_size": len(tokens)},
        "weights": model.num_parameters(),
        "rows": rows,
        "tokenizer": tokens.tokenizer.to_str(),
        "end": tokens.end,
        "generation_ends": model.generation_config.eos_token_id,
        "tokenizer_options": tokenizer.special_tokens_map
        | {"chat_template": tokenizer.chat_template},
        "chat": _around_a_message(tokenizer),
    }
    if is_our_export:
        with suppress(OSError):
            description["lineage"] = Path(str(cached_file(name, LINEAGE_NAME, **where))).read_text()
    found = sha256(json.dumps([settings, tokens.words, tokens.end], sort_keys=True).encode())
    for weight in distinct_weights(model).values():
        found.update(weight.contiguous().numpy().data)
    of_tokenizer = short_hash([description["tokenizer"], description["tokenizer_options"]])
    source = f"weights:{found.hexdigest()[:DIGITS]}-{of_tokenizer}"
    return source, json.dumps(description).encode(), model


def _checked_settings(name: str, **where: Any) -> tuple[dict[str, Any], bool]:
    """The config.json of a model that can be trained here, and whether lyot-ray exported it."""
    if find_adapter_config_file(name, **where):
        raise UnusableModelError(
            "it has an adapter, in adapter_config.json: merge that into the weights with peft's "
            "merge_and_unload(), and save them to a folder of their own"
        )
    saved = PreTrainedConfig.get_config_dict(name, **where)[0]
    settings = _about_the_model(saved)
    if not settings:
        raise InputError("it has no config.json")
    if (kind := settings.get("model_type")) not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise UnusableModelError(f"{kind} is none of transformers' own causal models")
    if "quantization_config" in settings:
        raise UnusableModelError("it is quantised, and training needs whole weights")
    if not hasattr(config := _config(settings), "num_attention_heads"):
        raise UnusableModelError(f"{kind} is no plain language model with attention heads")
    with torch.device("meta"):
        size = AutoModelForCausalLM.from_config(config, **LOADING).num_parameters()
    if size * BYTES_TO_LOAD > usable_memory():
        memory = f"{usable_memory() / 1e9:.1f} GB of memory"
        raise UnusableModelError(f"its {size:,} weights don't fit {memory}")
    return settings, "lyot_ray" in saved


def _around_a_message(tokenizer: Any) -> list[str] | None:
    """The text that its chat template puts before a user's message, and after it."""
    message = "QUESTION-OF-LYOT-RAY"
    with suppress(Exception):  # it has no template, or one that wants more than a message
        template = TODAY.sub(
            lambda call: repr(TEMPLATES_DAY.strftime(call[2])), tokenizer.get_chat_template()
        )
        prompt = tokenizer.apply_chat_template(
            [{"role": "user", "content": message}],
            tokenize=False,
            add_generation_prompt=True,
            chat_template=template,
        )
        before, after = prompt.split(message)
        return [before, after]
    return None


@contextmanager
def _named(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"pretrained={name} can't be used: {error}") from None
    except Exception as error:  # the Hub's, its HTTP client's, and those of any damaged file
        cause = hub.cause_of(error)
        if name.startswith((".", "/", "~")) and not Path(name).is_dir():
            cause = "there is no such folder"
        raise InputError(f"pretrained={name} can't be loaded: {cause}") from None
