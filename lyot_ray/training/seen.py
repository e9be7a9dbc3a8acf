"""Which of some examples a model has trained on, in its own run or in an ancestor's."""

import json
from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from lyot_ray.checkpoints.lineage import DRAWS, Lineage
from lyot_ray.checkpoints.recorded_task import recorded_task
from lyot_ray.config.run_config import DataConfig, RunConfig
from lyot_ray.errors import InputError
from lyot_ray.fingerprint import short_hash
from lyot_ray.settings import SOURCE
from lyot_ray.tasks.examples import Bools, Examples
from lyot_ray.tasks.splits import Split
from lyot_ray.tasks.task import Task
from lyot_ray.training.data import RunData

QUICKLY_DRAWN, NEGLIGIBLE = 100_000, 1e-3
"""More examples than that are drawn again only if any task has that chance of being among them."""

_found: dict[str, Bools] = {}


class Seen(NamedTuple):
    rows: Bools
    unknown: list[Mapping[str, Any]]
    """The tasks of the runs whose examples can't be had here, as their settings."""


def seen_by(lineage: Lineage, tasks: Examples, split_of: Task | None = None) -> Seen:
    """`split_of` is the task that holds these examples out, if they don't come from a bare file."""
    rows, unknown = np.zeros(len(tasks), bool), []
    if len(lineage.questions):
        rows |= np.isin(tasks.question_ids(), lineage.questions)
    for run in lineage.runs:
        if split_of and _keeps_apart(split_of.settings(), run["task"]):
            continue
        if task := recorded_task(run["task"], tasks.vocabulary):
            rows |= _drawn_by(run, task, tasks)
        else:
            unknown.append(run["task"])
    return Seen(rows, unknown)


def held_out(config: RunConfig, lineage: Lineage, split: Split) -> tuple[Examples, Seen]:
    """A run's split, less the questions that its ancestors trained on, and which those were."""
    tasks, name = RunData(config).split(split), split.name.lower()
    seen = seen_by(lineage, tasks, config.task)
    if seen.rows.all():
        raise InputError(
            f"the weights that it starts from have trained on every {name} question: "
            f"give it a {name} file that they haven't seen"
        )
    return tasks[~seen.rows], seen


def _keeps_apart(held: Mapping[str, Any], trained: Mapping[str, Any]) -> bool:
    """A hash keeps all drawn splits apart, and a task of files keeps its own splits apart."""
    if "train" in held or "train" in trained:
        return held.get(SOURCE) == trained.get(SOURCE)
    return True


def _drawn_by(run: Mapping[str, Any], task: Task, tasks: Examples) -> Bools:
    """Draws a run's training examples again, unless none of the tasks could be among them."""
    draws = {key: run[key] for key in DRAWS}
    draws.update(task=task, data=DataConfig(**run["data"]))
    config = RunConfig.model_construct(**draws)
    data, questions = RunData(config), tasks.question_ids()
    if config.train_graphs and not config.shuffle_nodes:
        return np.isin(questions, data.split(Split.TRAIN).question_ids())

    possible = tasks[data.sampler.is_for_training(tasks)]
    drawn = run["epochs"] * config.epoch_steps * config.batch_size
    is_slow = drawn > QUICKLY_DRAWN and not config.train_graphs
    chance = data.sampler.chance_to_draw(possible) if len(possible) else 0
    if not chance or (is_slow and drawn * chance < NEGLIGIBLE):
        return np.zeros(len(tasks), bool)
    if (key := short_hash([json.dumps(run), questions.tobytes()])) not in _found:
        blocks = (block for epoch in range(run["epochs"]) for block in data.epoch_tasks(epoch + 1))
        seen = np.zeros(len(tasks), bool)
        for block in chain([data.split(Split.TRAIN)] if config.train_graphs else [], blocks):
            seen |= np.isin(questions, block.question_ids())
        _found[key] = seen
    return _found[key]
