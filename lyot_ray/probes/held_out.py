"""The examples that a trained model is scored on: its own, another task's, or a file's."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from lyot_ray.checkpoints.recorded_task import without_benchmarks
from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.config.resolve import layered, validated
from lyot_ray.config.run_config import DataConfig
from lyot_ray.errors import InputError
from lyot_ray.fingerprint import short_hash
from lyot_ray.probes.inference import KEYS
from lyot_ray.probes.reach import Reach
from lyot_ray.probes.unseen import unseen
from lyot_ray.settings import SOURCE, Config
from lyot_ray.tasks.examples import Examples
from lyot_ray.tasks.families import Star
from lyot_ray.tasks.fields import Fields
from lyot_ray.tasks.files import TaskFile
from lyot_ray.tasks.from_files import FromFiles
from lyot_ray.tasks.reading import check_answered
from lyot_ray.tasks.splits import Split
from lyot_ray.tasks.task import Task
from lyot_ray.tasks.text_files import USUAL
from lyot_ray.training.data import Stream

DATA_KEYS = ("data.test_graphs", "data.id_pool")
HASH_DIGITS = 6


class _Choice(Config):
    task: Task = Star()
    data: DataConfig = DataConfig()


@dataclass(frozen=True)
class HeldOut:
    """`name` is the same for all runs on the same kind of graphs. Each seed draws its own."""

    name: str
    given: TaskFile
    drawn: bool

    @classmethod
    def of_file(cls, model: TrainedModel, file: Path, fields: Fields = USUAL) -> Self:
        given = read_answered(model, file, fields)
        # The tasks, not the bytes: a file saved again with other line ends is the same test.
        content = short_hash([part.tolist() for part in (*given.tasks.content(), given.thoughts)])
        return cls(f"{file.name}#{content[:HASH_DIGITS]}", unseen(model, given, file), drawn=False)

    @classmethod
    def of_settings(
        cls, model: TrainedModel, changes: Mapping[str, Any], at_least: int = 0
    ) -> Self:
        """The held-out graphs of the model's own config and seed, after those changes to it."""
        choice, node_ids = _changed(model, changes), model.vocabulary.node_ids
        task, nodes = choice.task, choice.task.fewest_ids()
        task.sampler_for(model.vocabulary, node_ids)  # raises for another kind of task
        if nodes > node_ids:
            raise InputError(
                f"the task has {nodes} nodes, and {model.name} has ids for {node_ids}: "
                "only a model trained with a larger data.node_ids can read it"
            )
        trained_ids = Reach.of(model, model.task).ids if model.task else choice.data.id_pool
        asked = choice.data.id_pool if "data.id_pool" in changes else None
        pool = asked or max(nodes, trained_ids or 0)
        if not nodes <= pool <= node_ids:
            raise InputError(f"data.id_pool must be from {nodes} to {node_ids}")
        split = model.held_out
        tasks: Examples
        if isinstance(task, FromFiles):
            tasks, part = task.splits(model.vocabulary)[split], split.name.lower()
            name = f"the {part} split of {Path(getattr(task, part) or task.train).name}"
        else:
            rng = Stream.SPLIT.rng(model.settings.get("seed", 0), split)
            count = (
                choice.data.test_graphs if split is Split.TEST else choice.data.validation_graphs
            )
            tasks = task.sampler_for(model.vocabulary, pool).distinct(
                split, max(count, at_least), rng
            )
            options = ((k, v) for k, v in task.settings().items() if k not in ("name", SOURCE))
            name = f"{task.name}({', '.join(f'{k}={v}' for k, v in options if v is not None)})"
            name += f" on {pool} ids" if pool > nodes > 0 else ""
            usual = model.settings.get("data", DataConfig().settings())["test_graphs"]
            name += f", {count:,} graphs" if choice.data.test_graphs != usual else ""
        if source := task.source():
            name += f"#{short_hash(source)[:HASH_DIGITS]}"
        given = unseen(model, TaskFile.of(tasks), task)
        return cls(name, given, drawn=not isinstance(task, FromFiles) and len(tasks) >= count)


def read_answered(model: TrainedModel, file: Path, fields: Fields = USUAL) -> TaskFile:
    given = model.read_file(file, fields)
    check_answered(given, file, fields)
    return given


def _changed(model: TrainedModel, changes: Mapping[str, Any]) -> _Choice:
    for key in changes:
        if key.startswith("task.benchmarks"):
            raise InputError(f"`lyot tune` takes {key}: here, give the file as --tasks")
        if key.partition(".")[0] != "task" and key not in DATA_KEYS:
            raise InputError(
                f"{key} can't change once a run is trained. What can is what it is asked: "
                f"task, its options, {' and '.join(DATA_KEYS)}; and how: {', '.join(KEYS)}"
            )
    if not any(key.partition(".")[0] == "task" for key in changes):
        if "task" not in model.settings and model.vocabulary.has_tokenizer:
            raise InputError(f"{model.name} has no tasks of its own: give it a file, as --tasks")
        model.check_task_files()
    own = {key: model.settings[key] for key in _Choice.model_fields if key in model.settings}
    task = own.pop("task", {"name": Star.name})
    if recorded := Task.as_recorded(without_benchmarks(task)):
        own["task"] = recorded
    elif "task" not in changes:
        name = task["name"]
        raise InputError(f"{model.name} trained on the unknown task {name!r}: pass --space")
    return validated(_Choice, layered(_Choice, copy.deepcopy(own), changes))
