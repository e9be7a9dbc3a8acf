"""The defaults that depend on the rest of a config. It records what they come to."""

import json
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from lyot_ray.config.staging import GATE_SHARE, Gated, NoStaging
from lyot_ray.curricula.bounds import stage_bounds
from lyot_ray.curricula.curriculum import Curriculum
from lyot_ray.curricula.stages import Layout
from lyot_ray.errors import InputError, describe_error
from lyot_ray.settings import is_ours
from lyot_ray.store.identity import ONE_SHAPE
from lyot_ray.tasks.families import Family

if TYPE_CHECKING:
    from lyot_ray.config.run_config import RunConfig

_least_depths: dict[str, int] = {}


def fitting_defaults(config: "RunConfig") -> dict[str, Any]:
    """New values for the settings that were left open."""
    task, curriculum, staging, layout = (
        config.task,
        config.curriculum,
        config.staging,
        config.layout,
    )
    has_one_shape, found = task.name in ONE_SHAPE and is_ours(type(task)), dict[str, Any]()
    if curriculum.budget == "auto":
        is_mixed = not has_one_shape and _least_depth(task) < layout.last_stage
        budget = "most" if is_mixed and not curriculum.decodes_freely else "depth"
        found["curriculum"] = curriculum.model_copy(update={"budget": budget})
    has_stages = layout.last_stage and not curriculum.decodes_freely
    if (
        isinstance(staging, NoStaging)
        and has_stages
        and "uniform_prob" not in config.model_fields_set
    ):
        found["uniform_prob"] = 0.0
    is_open = isinstance(staging, Gated) and staging.threshold is None
    if is_open and has_one_shape and is_ours(type(curriculum)):
        threshold = _one_threshold(task, curriculum, layout, staging.metric)  # type: ignore[attr-defined]
        found["staging"] = staging.model_copy(update={"threshold": threshold})
    return found


def _least_depth(task: Family) -> int:
    if (key := json.dumps(task.settings(), default=repr)) not in _least_depths:
        try:
            _least_depths[key] = task.least_depth()
        except Exception as error:
            raise InputError(describe_error(error)) from None
    return _least_depths[key]


@cache
def _one_threshold(
    task: Family, curriculum: Curriculum, layout: Layout, metric: str
) -> float | None:
    """The default gate as a number, if it is the same at every stage."""
    tasks = task.draw(1, np.random.default_rng(0), layout.vocabulary.node_ids)
    bounds = (stage_bounds(tasks, s, curriculum, layout)[metric] for s in range(layout.last_stage))
    found = {GATE_SHARE * min(each.ceiling, each.forward_ceiling) for each in bounds}
    return (found.pop() or None) if len(found) == 1 else None
