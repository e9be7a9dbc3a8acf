"""The views of a trained model that `lyot probe` prints."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from lyot_ray.analysis.statistics import interval_across_tasks
from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.errors import InputError
from lyot_ray.evaluation.evaluator import Evaluator
from lyot_ray.evaluation.lens import lens_scores
from lyot_ray.evaluation.readouts import reader
from lyot_ray.probes import answers
from lyot_ray.probes.patching import obstacle, patching_table
from lyot_ray.probes.reach import Reach
from lyot_ray.probes.unseen import unseen
from lyot_ray.records import Score
from lyot_ray.tasks.families import Chain, Family, Star
from lyot_ray.tasks.files import read_tasks
from lyot_ray.tasks.from_files import Files
from lyot_ray.tasks.graphs import Floats, Ints, Tasks
from lyot_ray.tasks.shortcuts import BestShortcut, has_no_twins
from lyot_ray.tasks.splits import Sampler

Record = dict[str, Any]
SEED = 0


def held_out_tasks(model: TrainedModel, family: Family, count: int) -> Tasks:
    """Graphs that no run trains on whatever its seed."""
    node_ids, nodes = model.vocabulary.node_ids, family.size().nodes
    if nodes > node_ids:
        raise InputError(f"the task has {nodes} nodes, and the model {node_ids} ids: pass --tasks")
    pool = max(nodes, model.settings.get("data", {}).get("id_pool") or 0)
    sampler = Sampler(family, node_ids, pool)
    return sampler.distinct(model.held_out, count, np.random.default_rng(SEED))


@dataclass(frozen=True)
class Probe:
    """`family` is the one that trained the model, or the one assumed to have."""

    model: TrainedModel
    tasks: Tasks
    family: Family

    @classmethod
    def of(
        cls, model: TrainedModel, file: Path | None, graphs: int, notify: Callable[[str], None]
    ) -> Self:
        """On a file's tasks, or else on test graphs of the family that trained the model."""
        family, node_ids = model.family, model.vocabulary.node_ids
        if file is None:
            model.check_task_files()
        if family is None:
            if "task" in model.settings and file is None:
                raise InputError(
                    f"{model.name} trained on tasks unknown here: pass --space or --tasks"
                )
            notify(f"Assuming that it trained on star2x5, and has {model.shape.n_head} heads.")
            family = Star()
        if file is not None:
            return cls(model, unseen(model, read_tasks(file, node_ids), file).tasks, family)
        if isinstance(family, Files):
            return cls(model, family.splits(node_ids)[model.held_out], family)
        return cls(model, held_out_tasks(model, family, graphs), family)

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
        notify("4/4: trying deeper and wider stars...")
        return found | {"harder": self.harder_graphs(graphs)}

    @cached_property
    def evaluator(self) -> Evaluator:
        model, tasks = self.model, self.tasks
        answers.check_fits(model, tasks, answers.usual_thoughts(model, tasks))
        answers.warn_of_too_few(model, tasks)
        layout = model.layout(int(tasks.depth.max()))
        rng, rule = np.random.default_rng(SEED), model.settings.get("gate_rows", "lower")
        return Evaluator(tasks, model.curriculum, layout, rng, rule)

    @cached_property
    def probabilities(self) -> Floats:
        return self.evaluator.probabilities(reader(self.model.backbone, self.model.feedback))

    @cached_property
    def lens_probabilities(self) -> Floats:
        read = reader(self.model.backbone, self.model.feedback)
        return self.evaluator.through_the_lens(self.probabilities, read)

    @cached_property
    def lens(self) -> dict[str, Score]:
        return lens_scores(self.tasks, self.lens_probabilities, self.evaluator.lens_depths)

    def stages(self) -> list[Record]:
        scores = self.evaluator.scores(self.probabilities)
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
        """Empty for tasks with twins, on which no rule of thumb works."""
        if not has_no_twins(self.tasks):
            return {}
        is_right = self.probabilities[:, -1].argmax(axis=1) == self.tasks.target
        return BestShortcut.of(self.tasks).beside(is_right)

    def ablations(self) -> list[Record]:
        model, tasks = self.model, self.tasks
        usual = answers.usual_thoughts(model, tasks)
        tops = {"all": self.probabilities[:, -1].argmax(axis=1)}
        if not model.curriculum.why_no_thoughts():
            for fewer in range(1, int(usual.max()) + 1):
                tops[f"{fewer} fewer"] = answers.top_tokens(
                    model, tasks, (usual - fewer).clip(min=0)
                )
        if usual.any() and not model.why_no_patch():
            _, own = answers.states_and_thoughts(model, tasks, usual)
            other = np.arange(len(tasks))
            for alike in (usual == count for count in np.unique(usual)):
                other[alike] = np.roll(other[alike], 1)
            for name, fed in {
                "zeroed": torch.zeros_like(own),
                "another task's": own[other],
            }.items():
                patch = dict(enumerate(fed.unbind(dim=1), 1))
                tops[name] = answers.top_tokens(model, tasks, usual, patch)
        return [{"thoughts": name, **_scored(tasks, top)} for name, top in tops.items()]

    def harder_graphs(self, count: int) -> list[Record]:
        model, rows, reach = self.model, [], Reach.of(self.model, self.family)
        for star in self._harder_stars():
            if star.size().nodes > model.vocabulary.node_ids:
                continue
            tasks = star.draw(count, rng := np.random.default_rng(SEED), model.vocabulary.node_ids)
            tasks = tasks.renamed(rng, max(star.size().nodes, reach.ids)).reordered(rng)
            thoughts = answers.usual_thoughts(model, tasks)
            if model.positions_needed(tasks, thoughts).max() <= model.shape.n_positions:
                scores = _scored(tasks, answers.top_tokens(model, tasks, thoughts))
                shape = {"arms": star.arms, "length": star.length}
                rows.append({**shape, **scores, **reach.exceeded_by(tasks, thoughts)})
        return rows

    def _harder_stars(self) -> Iterator[Star]:
        """Longer arms, then more of them at the greatest length that the ids allow."""
        family, depth = self.family, self.family.size().depth
        arms = family.arms if isinstance(family, Star) else 1 if isinstance(family, Chain) else 2
        for extra in (1, 2, 4):
            yield Star(arms=arms, length=depth + extra)
        for wider in (arms + 1, arms + 2, arms + 4):
            if length := min(depth, (self.model.vocabulary.node_ids // 2 - 1) // wider):
                yield Star(arms=wider, length=length)


def _with_interval(name: str, share: float, tasks: int) -> Record:
    low, high = interval_across_tasks(share, tasks)
    return {name: share, "low": low, "high": high}


def _scored(tasks: Tasks, top: Ints) -> Record:
    right, wrong = top == tasks.target, top == tasks.distractor
    accuracy = _with_interval("acc", float(right.mean()), len(tasks))
    return {**accuracy, "no_candidate": float((~right & ~wrong).mean())}
