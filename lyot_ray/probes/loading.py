"""A trained model from a checkpoint or a RUN, and the threads that scoring it should take."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.limits import usable_cores
from lyot_ray.runs.lookup import checkpoint_source
from lyot_ray.settings import SOURCE
from lyot_ray.store.location import Location

WIDE_FROM = 256


def load_trained(
    source: str,
    results: Location,
    heads: int | None,
    warn: Callable[[str], None],
    settings: Mapping[str, Any] | None = None,
) -> TrainedModel:
    """`settings` are for a file that doesn't record how it was trained."""
    found = TrainedModel.load(checkpoint_source(source, results), heads)
    model = replace(found, name=source).described(settings or {})
    if name := model.unknown_curriculum:
        warn(f"running it as ring, since its curriculum {name!r} is unknown: pass --space")
    return model


def check_thought(model: TrainedModel, warn: Callable[[str], None]) -> None:
    """Raises unless its thought can be built again, with the weights that it has."""
    if model.feedback and model.thought.source() != model.settings["thought"].get(SOURCE):
        warn(f"the thought {model.thought_name!r} has changed since {model.name} trained")


def use_idle_cores(width: int) -> None:
    """Threads that wait for a busy core slow each other severalfold. A narrow model needs one."""
    idle = usable_cores() - round(os.getloadavg()[0])
    torch.set_num_threads(max(min(idle, torch.get_num_threads()), 1) if width >= WIDE_FROM else 1)
