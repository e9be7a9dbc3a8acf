"""Asks a trained model with another method's inference, or with other options."""

import copy
from collections.abc import Mapping
from typing import Any

from pydantic import Field

from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.config.resolve import layered, validated
from lyot_ray.config.run_config import RunConfig
from lyot_ray.config.thoughts import Thought
from lyot_ray.errors import InputError
from lyot_ray.methods.method import Method
from lyot_ray.model.config import ModelConfig
from lyot_ray.settings import Config
from lyot_ray.store.identity import flat_settings

OF_THE_MODEL = ("max_new_tokens", "last_number", "chat_template", "spelling")
KEYS = ("curriculum", "c_thought", "max_latent_stage", *(f"model.{key}" for key in OF_THE_MODEL))
NO_STAGES = {"c_thought": 1, "max_latent_stage": None}


class _Inference(Config):
    curriculum: Method
    c_thought: int = Field(1, ge=1)
    max_latent_stage: int | None = Field(None, ge=0)
    model: ModelConfig


def is_of_inference(key: str) -> bool:
    return any(f"{key}.".startswith(f"{each}.") for each in KEYS)


def asked_with(model: TrainedModel, changes: Mapping[str, Any]) -> TrainedModel:
    """The same weights under those settings. Its `inference` names the ones that differ."""
    if not changes:
        return model
    for key in changes:
        if not is_of_inference(key):
            raise InputError(
                f"{model.name} records its own settings, and {key} can't be changed. What can is "
                f"how it is asked: {', '.join(KEYS)}"
            )
    own: dict[str, Any] = {key: model.settings.get(key, usual) for key, usual in NO_STAGES.items()}
    own |= {"curriculum": model.curriculum.settings(), "model": model.shape.settings()}
    tree = copy.deepcopy(own) | {"curriculum": Method.as_recorded(own["curriculum"])}
    chosen = validated(_Inference, layered(RunConfig, tree, changes)).settings()
    if chosen["curriculum"].get("budget") == "auto":
        chosen["curriculum"]["budget"] = "most"
    asked = _with(model, own, chosen)
    if _misfit(asked) and not changes.keys() & NO_STAGES.keys():  # they were the old method's
        asked = _with(model, own, chosen | NO_STAGES)
    if model.method.own_backend() is not asked.method.own_backend():
        raise InputError(
            f"{model.name} can't be asked with {asked.inference}: a looped model runs only a "
            "curriculum"
        )
    if why := _misfit(asked):
        raise InputError(f"{model.name} can't be asked with {asked.inference}: {why}")
    _ = asked.model
    return asked


def _with(model: TrainedModel, own: Mapping[str, Any], chosen: dict[str, Any]) -> TrainedModel:
    before, after = flat_settings(own), flat_settings(chosen)
    differing = [f"{k}={v}" for k, v in after.items() if before.get(k, ...) != v]
    return model.asked_otherwise(chosen, " ".join(differing)) if differing else model


def _misfit(model: TrainedModel) -> str | None:
    method = model.method
    is_untrained = model.vocabulary.has_tokenizer and "task" not in model.settings
    if is_untrained and model.usual_layout.last_stage:
        return "its thoughts go by the stages that a run has trained"
    wanted: Thought | None = method.own_thought()
    if wanted and model.thought.is_hidden_state():
        return f"it hasn't trained the thought {wanted.name}"
    try:
        method.check_layout(model.usual_layout)
    except ValueError as error:
        return str(error)
    return None
