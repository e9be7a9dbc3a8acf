"""Reads a transformers folder: an export of ours, or any GPT-2 of the card's kind."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, GPT2Config

from lyot_ray.checkpoints.format import METADATA_KEY
from lyot_ray.config.resolve import validated
from lyot_ray.errors import InputError
from lyot_ray.model.architectures import options_of, quietly, transformers_config
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.config import FOR_PRETRAINED, ModelConfig
from lyot_ray.model.pretrained import loaded_again
from lyot_ray.records import MODULES_NAME
from lyot_ray.store.fetch import CONFIG_NAME, WEIGHTS_NAME
from lyot_ray.tasks.vocabulary import Vocabulary

ARCHITECTURE_KEYS = (
    *("activation_function", "layer_norm_epsilon"),
    *("scale_attn_weights", "scale_attn_by_inverse_layer_idx"),
)


def exported_weights(file: Path, shape: ModelConfig, vocabulary: Vocabulary) -> dict[str, Tensor]:
    """transformers may rename weights as it saves them, so it reads them back, under our config."""
    if shape.pretrained:
        return Backbone(loaded_again(shape)[1], shape, vocabulary).weights()
    config, options = transformers_config(shape, vocabulary), {"trust_remote_code": False}
    model, report = AutoModelForCausalLM.from_pretrained(
        file.parent, config=config, use_safetensors=True, output_loading_info=True, **options
    )
    if lacking := sorted(report["missing_keys"]):
        raise InputError(f"{file} isn't a whole {shape.architecture}: it lacks {lacking[0]}")
    return Backbone(model.float(), shape, vocabulary).weights()


def modules_beside(weights: Path) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The weights of an export's thought, and those of its method's modules."""
    file = weights.with_name(MODULES_NAME)
    saved = load_file(file) if file.is_file() else {}
    thought, method = (
        {key.removeprefix(owner): each for key, each in saved.items() if key.startswith(owner)}
        for owner in ("thought.", "method.")
    )
    return thought, method


def recorded_shape(settings: Mapping[str, Any]) -> ModelConfig | None:
    """The model's settings, or None for a plain GPT-2, whose weights show their own shape."""
    model = settings.get("model", {})
    return None if ModelConfig.shows_in_weights(model) else validated(ModelConfig, model)


def settings_beside(weights: Path) -> dict[str, Any]:
    """What a transformers folder's config says. Our export adds the settings of the run."""
    file = weights.with_name(CONFIG_NAME)
    if weights.name != WEIGHTS_NAME or not file.is_file():
        return {}
    try:
        config = json.loads(file.read_bytes())
        settings = json.loads(config.get(METADATA_KEY, "{}"))
        if shape := recorded_shape(settings):
            return {**settings, "model": _as_saved(shape, weights.parent).settings()}
        model = {**settings.get("model", {}), "n_head": int(config["n_head"])}
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{file} is damaged, or isn't a GPT-2 config with n_head") from None
    for key in ARCHITECTURE_KEYS:
        if config.get(key, usual := getattr(GPT2Config(), key)) != usual:
            raise InputError(f"{file} has {key}={config[key]!r}, and only {usual!r} can run here")
    return {**settings, "model": model}


def _as_saved(shape: ModelConfig, folder: Path) -> ModelConfig:
    """The folder's own config holds, as it may have been changed since it was exported."""
    if shape.pretrained:
        kept = {key: getattr(shape, key) for key in FOR_PRETRAINED}
        return validated(ModelConfig, kept | {"pretrained": str(folder), "revision": None})
    with quietly():
        saved = AutoConfig.from_pretrained(folder, trust_remote_code=False).to_dict()
    ours = transformers_config(shape, Vocabulary()).to_dict()
    changeable = (key for key in options_of(shape) if not key.endswith("_token_id"))
    changed = {key: saved[key] for key in changeable if saved[key] != ours[key]}
    return shape.model_copy(update={"options": (shape.options or {}) | changed or None})
