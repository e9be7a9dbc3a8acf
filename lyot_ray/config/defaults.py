"""The defaults that depend on the rest of a config. It records what they come to."""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from lyot_ray.config.staging import GATE_SHARE, Gated, NoStaging
from lyot_ray.errors import InputError, describe_error
from lyot_ray.methods.bounds import all_stage_bounds
from lyot_ray.methods.curriculum import Curriculum
from lyot_ray.methods.method import Method
from lyot_ray.methods.stages import Layout
from lyot_ray.settings import is_ours
from lyot_ray.tasks.examples import Examples, NeedsAGraphError
from lyot_ray.tasks.task import Task

if TYPE_CHECKING:
    from lyot_ray.config.run_config import RunConfig


FITTED = ("curriculum.budget", "staging.threshold", "uniform_prob", "model.max_new_tokens")
FEWEST_NEW_TOKENS, SPARE_TOKENS = 128, 1.5
"""A pretrained model may write that many tokens, or that many times its longest training text."""


@dataclass(frozen=True, eq=False)
class Variety:
    depths: range
    least_hops: int
    only_task: Examples | None
    """A task that stands for all, if all have as many right words at each hop and on the way."""


_varieties: dict[str, Variety] = {}


def variety(task: Task) -> Variety:
    if (key := task.as_key()) not in _varieties:
        try:
            tasks = task.sample()
        except Exception as error:
            raise InputError(describe_error(error)) from None
        only = tasks[:1] if len(np.unique(tasks.shapes(), axis=0)) == 1 else None
        depths = range(int(tasks.depth.min()), task.max_lengths().steps + 1)
        _varieties[key] = Variety(depths, int(tasks.hops.min()), only)
    return _varieties[key]


def fitting_defaults(config: "RunConfig") -> dict[str, Any]:
    """New values for the settings that were left open."""
    method, staging, layout = config.method, config.staging, config.layout
    has_stages = layout.last_stage and not method.generation_limits(layout).steps
    found: dict[str, Any] = {}
    if isinstance(method, Curriculum) and method.budget == "auto":
        is_mixed = has_stages and variety(config.task).least_hops < layout.last_stage
        budget = "most" if is_mixed else "depth"
        found["curriculum"] = config.curriculum.model_copy(update={"budget": budget})
    if config.thought.is_hidden_state() and (thought := method.own_thought()):
        found["thought"] = thought
    # With no thoughts to count, a row can't tell its stage, and mixed stages would contradict.
    mixes_badly = isinstance(staging, NoStaging) or layout.special_tokens.thought is None
    if mixes_badly and has_stages and "uniform_prob" not in config.model_fields_set:
        found["uniform_prob"] = 0.0
    # This only names the number that the gate would work out. A user's class may not be hashable.
    if (
        isinstance(staging, Gated)
        and staging.threshold is None
        and is_ours(type(config.curriculum))
    ):
        threshold = _one_threshold(variety(config.task), method, layout, staging.metric)
        found["staging"] = staging.model_copy(update={"threshold": threshold})
    if config.vocabulary.has_tokenizer and "max_new_tokens" not in config.model.model_fields_set:
        longest = int(config.task.sample().text_lengths.max())
        most = max(FEWEST_NEW_TOKENS, int(SPARE_TOKENS * longest))
        found["model"] = config.model.model_copy(update={"max_new_tokens": most})
    return found


@cache
def _one_threshold(tasks: Variety, method: Method, layout: Layout, metric: str) -> float | None:
    """The default gate as a number, if it is the same for every task and at every stage."""
    if (task := tasks.only_task) is None:
        return None
    try:
        bounds = [each[metric] for each in all_stage_bounds(task, method, layout)]
        found = {GATE_SHARE * min(each.ceiling, each.forward_ceiling) for each in bounds}
    except NeedsAGraphError:  # the check before training says so, with their names
        return None
    return (found.pop() or None) if len(found) == 1 else None
