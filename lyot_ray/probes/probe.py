"""The views of a trained model that `lyot probe` prints."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from lyot_ray.analysis.statistics import interval_across_tasks
from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.errors import InputError
from lyot_ray.evaluation.evaluator import Evaluator, Found
from lyot_ray.evaluation.predicting import check_positions
from lyot_ray.probes import answers
from lyot_ray.probes.held_out import read_answered
from lyot_ray.probes.lenses import lens_of, lens_probabilities
from lyot_ray.probes.patching import obstacle, patching_table
from lyot_ray.probes.picture import Lens
from lyot_ray.probes.reach import Reach
from lyot_ray.probes.unseen import unseen
from lyot_ray.records import Score
from lyot_ray.tasks.examples import Examples, Ints
from lyot_ray.tasks.families import Star
from lyot_ray.tasks.files import TaskFile
from lyot_ray.tasks.from_files import FromFiles
from lyot_ray.tasks.shortcuts import best_shortcut
from lyot_ray.tasks.task import Task

Record = dict[str, Any]
SEED, DECODED_TASKS = 0, 5


def held_out_tasks(model: TrainedModel, task: Task, count: int) -> Examples:
    """Tasks that no run trains on, whatever its seed."""
    node_ids, nodes = model.vocabulary.node_ids, task.fewest_ids()
    if nodes > node_ids:
        raise InputError(f"the task has {nodes} nodes, and the model {node_ids} ids: pass --tasks")
    pool = max(nodes, model.settings.get("data", {}).get("id_pool") or 0)
    sampler = task.sampler_for(model.vocabulary, pool)
    return sampler.distinct(model.held_out, count, np.random.default_rng(SEED))


def with_steps(model: TrainedModel, file: Path) -> TaskFile:
    given = read_answered(model, file)
    is_marked_by_steps = model.usual_layout.last_stage and not model.vocabulary.has_tokenizer
    if is_marked_by_steps and [] in given.tasks.table().get("steps", ()):
        raise InputError(f"{file}: each task needs its `steps`, by which the stages are scored")
    return given


@dataclass(frozen=True)
class Probe:
    """`task` is the one that trained the model, or the one assumed to have."""

    model: TrainedModel
    tasks: Examples
    task: Task

    @classmethod
    def of(
        cls, model: TrainedModel, file: Path | None, graphs: int, notify: Callable[[str], None]
    ) -> Self:
        """A probe on a file's tasks, or else on test graphs of the task that trained the model."""
        task = model.task
        if file is None:
            model.check_task_files()
        if task is None and "task" not in model.settings and model.vocabulary.has_tokenizer:
            raise InputError(f"{model.name} hasn't been trained here, so it has nothing to probe")
        if task is None:
            if "task" in model.settings and (file is None or model.vocabulary.words):
                raise InputError(
                    f"{model.name} trained on tasks unknown here: "
                    "pass --space, or for graphs --tasks"
                )
            notify(f"Assuming that it trained on star2x5, and has {model.shape.n_head} heads.")
            task = Star()
        if file is not None:
            return cls(model, unseen(model, with_steps(model, file), file).tasks, task)
        if isinstance(task, FromFiles):
            tasks = task.splits(model.vocabulary)[model.held_out]
        else:
            tasks = held_out_tasks(model, task, graphs)
        return cls(model, unseen(model, TaskFile.of(tasks), task).tasks, task)

    def views(self, graphs: int, notify: Callable[[str], None]) -> dict[str, list[Record]]:
        """`graphs` is how many of each harder star to draw."""
        notify(f"1/4: scoring each stage on {len(self.tasks):,} tasks...")
        found = {"stages": self.stages(), "lens": self.thoughts()}
        notify("2/4: taking thoughts away...")
        found["ablations"] = self.ablations()
        notify("3/4: patching one thought at a time...")
        found["patching"] = patching_table(self.model, self.tasks)
        if why := obstacle(self.model, self.tasks):
            notify(f"There is no patching table, as {why}.")
        notify("4/4: trying any harder tasks...")
        found["harder"] = self.harder(graphs)
        if decoded := self.decoded():
            found["decoded"] = decoded
        return found

    def decoded(self) -> list[Record]:
        """What the first tasks' thoughts say, beside the steps, if the method can tell."""
        tasks = self.tasks[:DECODED_TASKS]
        said = answers.explanations(self.model, tasks, answers.usual_thoughts(self.model, tasks))
        steps = tasks.table().get("steps", [[]] * len(tasks))
        return [
            {"task": task + 1, "thought": number + 1, "says": text, "step": step}
            for task, texts in enumerate(said or [])
            for number, (text, step) in enumerate(zip_longest(texts, steps[task][: len(texts)]))
        ]

    @cached_property
    def evaluator(self) -> Evaluator:
        model, tasks = self.model, self.tasks
        needed = model.positions_needed(tasks, answers.usual_thoughts(model, tasks))
        if tasks.is_ragged:  # the stages are scored on the records' own steps
            needed = needed + tasks.hops
        check_positions(needed, model.shape.n_positions)
        answers.warn_of_too_few(model, tasks)
        layout = model.layout(tasks.max_lengths)
        rng, rule = np.random.default_rng(SEED), model.settings.get("gate_rows", "lower")
        return Evaluator(tasks, model.method, layout, rng, rule)

    @cached_property
    def found(self) -> Found:
        return self.evaluator.predict(self.model.model)

    @cached_property
    def lens(self) -> dict[str, Score]:
        return self.evaluator.lens_scores(self.found, self.model.model)

    def picture(self, row: int) -> Lens:
        """A model that has no thoughts shows each hop that it writes."""
        model, one = self.model, self.tasks[row : row + 1]
        thoughts = answers.usual_thoughts(model, one)
        if not model.why_no_thoughts():
            return lens_of(model, one, *lens_probabilities(model, one, thoughts))
        shown = answers.ask(model, one, thoughts, with_probabilities=True).probabilities[0, -1:]
        if depth := self.evaluator.lens_depths[row]:
            hops = self.evaluator.through_the_lens(self.found, model.model)
            shown = np.concatenate([hops[row, :depth], shown])
        return lens_of(model, one, shown)

    def stages(self) -> list[Record]:
        scores = self.evaluator.scores(self.found)
        names = [name for name in scores if name.startswith("stage")] + ["eval/acc"]
        return [
            {
                "stage": name.partition("/")[0].removeprefix("stage").replace("eval", "answer"),
                "metric": name.partition("/")[2],
                **_with_interval("value", scores[name].value, scores[name].n or 1),
                "chance": scores[name].chance,
                "ceiling": scores[name].ceiling,
            }
            for name in names
        ]

    def thoughts(self) -> list[Record]:
        rows: dict[int, Record] = {}
        for name, score in self.lens.items():
            thought, _, part = name.removeprefix("thought").partition("/")
            if thought.isdecimal():
                rows.setdefault(int(thought), {"thought": int(thought)})[part] = score.value
        return list(rows.values())

    def shortcut(self) -> Record:
        """The best rule of thumb's scores. None works on tasks with twins."""
        shortcut = best_shortcut(self.tasks)
        return shortcut.beside(self.tasks.is_right(self.found[-1].answer)) if shortcut else {}

    def ablations(self) -> list[Record]:
        model, tasks = self.model, self.tasks
        usual = answers.usual_thoughts(model, tasks)
        tops = {"all": self.found[-1].answer}
        if not model.why_no_thoughts():
            for fewer in range(1, int(usual.max()) + 1):
                left = (usual - fewer).clip(min=0)
                tops[f"{fewer} fewer"] = answers.ask(model, tasks, left).answer
        if usual.any() and not model.why_no_patch():
            _, own = answers.states_and_thoughts(model, tasks, usual)
            other = np.arange(len(tasks))
            for alike in (usual == count for count in np.unique(usual)):
                other[alike] = np.roll(other[alike], 1)
            patches = {"zeroed": torch.zeros_like(own), "another task's": own[other]}
            for name, fed in patches.items():
                patch = dict(enumerate(fed.unbind(dim=1), 1))
                tops[name] = answers.ask(model, tasks, usual, patch).answer
        return [{"thoughts": name, **_scored(tasks, top)} for name, top in tops.items()]

    def harder(self, count: int) -> list[Record]:
        model, rows, reach = self.model, [], Reach.of(self.model, self.task)
        for task in self.task.harder_tasks(model.vocabulary.node_ids):
            sampler = task.sampler_for(model.vocabulary, max(task.fewest_ids(), reach.ids))
            tasks = sampler.fresh(count, rng := np.random.default_rng(SEED)).reordered(rng)
            thoughts = answers.usual_thoughts(model, tasks)
            if model.positions_needed(tasks, thoughts).max() <= model.shape.n_positions:
                scores = _scored(tasks, answers.ask(model, tasks, thoughts).answer)
                rows.append({**dict(task), **scores, **reach.exceeded_by(tasks, thoughts)})
        return rows


def _with_interval(name: str, share: float, tasks: int) -> Record:
    low, high = interval_across_tasks(share, tasks)
    return {name: share, "low": low, "high": high}


def _scored(tasks: Examples, written: Ints) -> Record:
    accuracy = _with_interval("acc", float(tasks.is_right(written).mean()), len(tasks))
    return {**accuracy, "no_candidate": float(tasks.is_stray(written).mean())}
