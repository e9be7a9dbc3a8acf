"""A trained model from a checkpoint or a RUN, and the threads that scoring it should take."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.errors import warn
from lyot_ray.limits import usable_cores
from lyot_ray.model.config import WIDE_FROM
from lyot_ray.runs.lookup import checkpoint_source
from lyot_ray.settings import SOURCE
from lyot_ray.store.location import Location
from lyot_ray.store.upgrade import has_source


def load_trained(
    source: str, results: Location, heads: int | None, settings: Mapping[str, Any] | None = None
) -> TrainedModel:
    """`settings` are for a file that doesn't record how it was trained."""
    model = load_weights(source, results, heads, settings)
    check_classes(model)
    return model


def load_weights(
    source: str, results: Location, heads: int | None, settings: Mapping[str, Any] | None
) -> TrainedModel:
    """Unlike `load_trained`, it needs none of the user's classes."""
    found = TrainedModel.load(checkpoint_source(source, results), heads)
    return replace(found, name=source).described(settings or {})


def check_classes(model: TrainedModel) -> None:
    """Raises unless its curriculum is loaded, and its thought can be built with its weights."""
    parts: dict[str, Any] = {"thought": model.feedback and model.thought}
    for key, part in (parts | {"curriculum": model.curriculum, "task": model.family}).items():
        recorded = model.settings.get(key, {})
        if part and SOURCE in recorded and has_source(part, recorded[SOURCE]) is False:
            warn(f"the {key} {recorded['name']!r} has changed since {model.name} trained")


def use_idle_cores(width: int) -> None:
    """Threads that wait for a busy core slow each other severalfold. A narrow model needs one."""
    idle = usable_cores() - round(os.getloadavg()[0])
    torch.set_num_threads(max(min(idle, torch.get_num_threads()), 1) if width >= WIDE_FROM else 1)
