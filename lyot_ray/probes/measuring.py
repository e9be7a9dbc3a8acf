"""Applies a user's metric to a run that is training, and leaves no trace in that run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.config.metrics import Metric
from lyot_ray.errors import InputError
from lyot_ray.probes.model import Model
from lyot_ray.records import CUSTOM, Score
from lyot_ray.tasks.splits import Split
from lyot_ray.training.process import callers_settings_kept
from lyot_ray.training.state import RunState


def measured(metric: Metric, state: RunState) -> dict[str, Score]:
    """The metric gets a model of its own on the CPU, so whatever it changes there is forgotten."""
    with callers_settings_kept():
        trained = TrainedModel.of_checkpoint(state.checkpoint())
        trained = replace(trained, name=f"epoch {trained.epoch}", held_out=Split.VALIDATION)
        values = metric(Model(trained))
    name = f"{CUSTOM}{metric.name}"
    if isinstance(values, Mapping):
        return {f"{name}/{key}": _score(metric, value) for key, value in values.items()}
    return {name: _score(metric, values)}


def _score(metric: Metric, value: Any) -> Score:
    try:
        return Score(float(value.detach() if hasattr(value, "detach") else value))
    except (TypeError, ValueError, RuntimeError):
        found = f"{type(metric).__name__} must return a number or a dict of numbers"
        raise InputError(f"{found}, and not a {type(value).__name__}") from None
