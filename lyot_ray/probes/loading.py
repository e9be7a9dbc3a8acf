"""A trained model from a checkpoint or a RUN, and the threads that scoring it should take."""

import os
from collections.abc import Callable
from dataclasses import replace

import torch

from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.limits import usable_cores
from lyot_ray.runs.lookup import checkpoint_source
from lyot_ray.store.location import Location

WIDE_FROM = 256


def load_trained(
    source: str, results: Location, heads: int | None, warn: Callable[[str], None]
) -> TrainedModel:
    model = replace(TrainedModel.load(checkpoint_source(source, results), heads), name=source)
    if name := model.unknown_curriculum:
        warn(f"running it as ring, since its curriculum {name!r} is unknown: pass --space")
    return model


def use_idle_cores(width: int) -> None:
    """Threads that wait for a busy core slow each other severalfold. A narrow model needs one."""
    idle = usable_cores() - round(os.getloadavg()[0])
    torch.set_num_threads(max(min(idle, torch.get_num_threads()), 1) if width >= WIDE_FROM else 1)
