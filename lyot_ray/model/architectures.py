"""Any of transformers' causal models, built from its config with our sizes. No remote code runs."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import nn
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoModelForCausalLM,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.utils import import_utils, logging

from lyot_ray.errors import InputError, unknown
from lyot_ray.model.config import ModelConfig
from lyot_ray.tasks.vocabulary import Vocabulary

MOST_TIMES_A_GPT2 = 100
"""Beyond this many times the weights, it still has some size of the published model."""
DROPOUT = re.compile(r"(?<!summary_first_)(dropout|pdrop)(_prob|_rate)?$")
"""The names of a config's rates, but for that of a head which no causal model has."""


@contextmanager
def quietly() -> Iterator[None]:
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    try:
        with warnings.catch_warnings(action="ignore"):
            logging.disable_progress_bar()
            yield
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()


def import_architecture(model_type: str) -> None:
    """Some of transformers' modules would ask the Hub for a kernel, and run it, as they load."""
    with patch.object(
        import_utils, "is_flash_attn_kernel_fallback_available", lambda **_: False, create=True
    ):
        _ = MODEL_FOR_CAUSAL_LM_MAPPING[CONFIG_MAPPING[model_type]]


def transformers_config(shape: ModelConfig, vocabulary: Vocabulary) -> PreTrainedConfig:
    return _config_and_options(shape, vocabulary)[0]


def options_of(shape: ModelConfig) -> set[str]:
    """The keys that `model.options` may have."""
    return _config_and_options(shape, Vocabulary())[1]


def _config_and_options(shape: ModelConfig, vocabulary: Vocabulary) -> tuple[Any, set[str]]:
    if shape.architecture not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise unknown("architecture", shape.architecture, MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
    import_architecture(shape.architecture)
    kind, width, eos = CONFIG_MAPPING[shape.architecture], shape.n_embd, vocabulary["<eos>"]
    known = set(kind().to_dict())

    def own_names(values: dict[str, Any]) -> dict[str, Any]:
        named = {kind.attribute_map.get(name, name): value for name, value in values.items()}
        return {name: value for name, value in named.items() if name in known}

    sizes = {"vocab_size": len(vocabulary), "hidden_size": width}
    sizes |= {"num_hidden_layers": shape.n_layer, "num_attention_heads": shape.n_head}
    spreads = own_names(dict.fromkeys(["initializer_range", "init_std"], shape.init_std))
    dropouts = dict.fromkeys(filter(DROPOUT.search, known), shape.dropout)
    lacking = [name for name in sizes if not own_names({name: 0})]
    lacking += [] if spreads else ["initializer_range"]
    lacking += ["dropout"] if shape.dropout and not dropouts else []
    if lacking[:1] == ["num_attention_heads"]:
        raise InputError("it has no attention heads, and so no cache of keys and values")
    if lacking:
        raise InputError(f"its config has no {' or '.join(lacking)} to set")
    ours = own_names(sizes | {"max_position_embeddings": shape.n_positions}) | spreads | dropouts
    usual = dict.fromkeys(["head_dim", "rotary_dim"], width // shape.n_head)
    usual["num_key_value_heads"] = shape.n_head
    usual |= {"intermediate_size": 4 * width, "ffn_dim": 4 * width, "word_embed_proj_dim": width}
    tokens = {"bos_token_id": eos, "eos_token_id": eos, "pad_token_id": None}
    # What all configs have is about loading and running a model, and may name code to fetch.
    allowed = known - set(PreTrainedConfig().to_dict()) - {"use_cache"} | {"tie_word_embeddings"}
    for name in shape.options or {}:
        if kind.attribute_map.get(name, name) in ours:
            raise InputError(f"model.options.{name} follows from another setting: set that one")
        if name not in allowed:
            raise unknown(f"option of {shape.architecture}", name, allowed - set(ours))
    defaults = own_names(usual | tokens) | {"tie_word_embeddings": True}
    return kind(**defaults | ours | (shape.options or {})), allowed - set(ours)


def build_other(shape: ModelConfig, vocabulary: Vocabulary, seed: int = 0) -> PreTrainedModel:
    config = transformers_config(shape, vocabulary)

    def built() -> Any:
        options = {"trust_remote_code": False, "dtype": torch.float32}
        return AutoModelForCausalLM.from_config(config, **options)

    with torch.random.fork_rng(devices=[]):
        with torch.device("meta"):
            size = built().num_parameters()
        if size > MOST_TIMES_A_GPT2 * 12 * shape.n_layer * shape.n_embd**2 + 1e7:
            raise InputError(
                f"it would have {size:,} weights: set its other sizes in model.options"
            )
        torch.default_generator.manual_seed(seed)
        model = built()
        if shape.token_std:
            weight = nn.init.normal_(
                (embed := model.get_input_embeddings()).weight, std=shape.token_std
            )
            with torch.no_grad():  # some scale an embedding as they look it up
                weight /= embed(torch.arange(len(weight))).norm() / weight.norm()
    if shape.final_gain != 1:
        _scale_the_last_norm(model, shape.final_gain)
    built_model: PreTrainedModel = model
    return built_model


@torch.no_grad()
def _scale_the_last_norm(model: Any, gain: float) -> None:
    norms = [
        module
        for name, module in model.base_model.named_modules()
        if "Norm" in type(module).__name__ and not any(map(str.isdecimal, name.split(".")))
    ]

    def output() -> torch.Tensor:
        state: torch.Tensor = model.eval().base_model(torch.zeros(1, 1).long()).last_hidden_state
        return state

    before = output()
    for norm in norms:  # one that comes before the blocks fails the test
        if (weight := getattr(norm, "weight", None)) is not None:
            weight += gain - 1  # it starts at 1, or at 0 where the norm adds 1 to it
            if torch.allclose(output(), gain * before, atol=1e-5):
                return
            weight -= gain - 1
    raise InputError("it has no last norm with a gain to set, so it needs model.final_gain=1")
