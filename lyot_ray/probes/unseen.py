"""Leaves out of a score the tasks that the model trained on."""

import json
from itertools import chain
from pathlib import Path

import numpy as np

from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.config.run_config import DataConfig, RunConfig
from lyot_ray.errors import InputError, warn
from lyot_ray.fingerprint import short_hash
from lyot_ray.tasks.examples import Bools, Examples
from lyot_ray.tasks.files import TaskFile
from lyot_ray.tasks.splits import Split
from lyot_ray.tasks.task import Task
from lyot_ray.training.data import RunData

DRAWS = ("seed", "batch_size", "steps_per_epoch", "shuffle_nodes")
"""With the task and its data, these decide which graphs an epoch has."""

QUICKLY_DRAWN, NEGLIGIBLE = 100_000, 1e-3
"""More graphs than that are drawn again only if any task has that chance of being among them."""

_found: dict[str, Bools] = {}


def unseen(model: TrainedModel, given: TaskFile, file: Path | None = None) -> TaskFile:
    """`file` is where the tasks come from, if they weren't drawn."""
    tasks, own = given.tasks, model.settings.get("task", {})
    source = file.name if file else "these graphs"
    if model.task and "data" in model.settings:
        seen = _trained_on(model, model.task, tasks)
    elif file and file.name == Path(str(own.get("train"))).name:
        # It has changed since. Only the graphs that a hash held out are sure to be new.
        held = [split.holds(tasks) for split in Split if own[split.name.lower()] is None]
        seen = ~np.any([np.zeros(len(tasks), bool), *held], axis=0)
    else:
        if own:
            warn(f"what {model.name} trained on is unknown here, and may include {source}")
        return given
    if seen.all():
        raise InputError(f"{model.name} trained on all of {source}, so no task is left to score")
    if seen.any():
        warn(
            f"{model.name} trained on {seen.sum():,} tasks of {source}, "
            f"so its score is on the other {(~seen).sum():,}"
        )
    return TaskFile(tasks[~seen], given.thoughts[~seen], given.orders_candidates)


def _trained_on(model: TrainedModel, task: Task, tasks: Examples) -> Bools:
    """It draws the run's training graphs again, unless none of these could be among them."""
    settings, graphs = model.settings, tasks.fingerprints()
    draws, epochs = {key: settings[key] for key in DRAWS}, model.epoch or settings["max_epochs"]
    config = RunConfig.model_construct(task=task, data=DataConfig(**settings["data"]), **draws)
    data = RunData(config)
    if config.train_graphs and not config.shuffle_nodes:
        return np.isin(graphs, data.split(Split.TRAIN).fingerprints())
    possible = tasks[data.sampler.is_for_training(tasks)]
    drawn = epochs * config.epoch_steps * config.batch_size
    is_slow = drawn > QUICKLY_DRAWN and not config.train_graphs
    chance = data.sampler.chance_to_draw(possible) if len(possible) else 0
    if not chance or (is_slow and drawn * chance < NEGLIGIBLE):
        return np.zeros(len(tasks), bool)
    own = json.dumps([draws, epochs, settings["task"], settings["data"]])
    if (key := short_hash([own, graphs.tobytes()])) not in _found:
        blocks = (block for epoch in range(epochs) for block in data.epoch_tasks(epoch + 1))
        seen = np.zeros(len(tasks), bool)
        for block in chain([data.split(Split.TRAIN)] if config.train_graphs else [], blocks):
            seen |= np.isin(graphs, block.fingerprints())
        _found[key] = seen
    return _found[key]
