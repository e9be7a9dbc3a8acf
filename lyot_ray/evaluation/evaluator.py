"""Scores a model on held-out tasks: every stage and the answer, from one pass where it can."""

from statistics import fmean

import numpy as np

from lyot_ray.curricula.asking import Asker, Reader
from lyot_ray.curricula.bounds import ANSWER, GateRows, judged_groups, stage_bounds
from lyot_ray.curricula.curriculum import Curriculum
from lyot_ray.curricula.stages import Layout
from lyot_ray.records import FORWARD_CEILING, LAST_STAGE, Score
from lyot_ray.tasks.graphs import Bools, Floats, Ints, Tasks

COVERAGE_SHARE = 0.4
"""A ring is covered when each member has this share of an even split of the probability."""


class Evaluator:
    """A fixed set of tasks, encoded once."""

    def __init__(
        self,
        tasks: Tasks,
        curriculum: Curriculum,
        layout: Layout,
        rng: np.random.Generator,
        gate_rows: GateRows = "lower",
    ) -> None:
        self.tasks, self.curriculum, self.layout = tasks, curriculum, layout
        self.asker = Asker(curriculum, layout.vocabulary)
        self.exam = curriculum.exam(tasks, layout, rng)
        self.labels = np.concatenate([batch.label for batch in self.exam], axis=1)
        stages = range(int(layout.final_stages(tasks).max()))
        self.bounds = [stage_bounds(tasks, s, curriculum, layout, gate_rows) for s in stages]
        self.groups = [judged_groups(tasks, s, curriculum, layout, gate_rows) for s in stages]

    def probabilities(self, read: Reader) -> Floats:
        """[task, stage, token]"""
        return self.asker.stages(self.exam, read, self.layout)

    def through_the_lens(self, probabilities: Floats, read: Reader) -> Floats:
        return self.asker.lens(self.exam, probabilities, read, self.layout)

    @property
    def lens_depths(self) -> Ints:
        """How many hops each task's thoughts stand for."""
        tasks, layout = self.tasks, self.layout
        thoughts = self.curriculum.thought_counts(tasks, layout.last_stage, layout)
        return np.asarray(np.min([layout.final_stages(tasks), thoughts, tasks.depth], axis=0))

    def answer_scores(self, probabilities: Floats, split: str) -> dict[str, Score]:
        top = probabilities[:, -1].argmax(axis=1)
        right, wrong = top == self.tasks.target, top == self.tasks.distractor
        return {
            f"{split}/acc": Score(float(right.mean()), len(top), ANSWER.chance, ANSWER.ceiling),
            f"{split}/no_candidate": Score(float((~right & ~wrong).mean()), len(top)),
        }

    def stage_scores(self, probabilities: Floats) -> dict[str, Score]:
        """`stageN/*`, for each stage before the last."""
        scores = {}
        for stage, bounds in enumerate(self.bounds):
            for metric, hits in self._stage_hits(probabilities, stage).items():
                lowest = min((hits[rows] for rows in self.groups[stage][metric]), key=np.mean)
                bound = bounds[metric]
                score = Score(float(lowest.mean()), len(lowest), bound.chance, bound.ceiling)
                scores[f"stage{stage}/{metric}"] = score
        return scores

    def scores(self, probabilities: Floats) -> dict[str, Score]:
        """`eval/*` for the full task, and each stage's."""
        scores = self.answer_scores(probabilities, "eval") | self.stage_scores(probabilities)
        if self.bounds:
            covered = fmean(scores[f"stage{s}/coverage"].value for s in range(len(self.bounds)))
            ceiling = fmean(bounds["coverage"].ceiling for bounds in self.bounds)
            scores["eval/coverage"] = Score(covered, len(self.tasks), 0.0, ceiling)
        for stage, bound in enumerate(bounds["acc"] for bounds in self.bounds):
            if bound.forward_ceiling < bound.ceiling:
                scores[f"{FORWARD_CEILING}stage{stage}/acc"] = Score(bound.forward_ceiling)
        if len(self.bounds) < self.layout.last_stage:
            scores[LAST_STAGE] = Score(float(self.layout.last_stage))
        return scores

    def _stage_hits(self, probabilities: Floats, stage: int) -> dict[str, Bools]:
        """Which tasks pass each gate metric. One that is too shallow passes by its answer."""
        searches = self.layout.final_stages(self.tasks) > stage
        spread = probabilities[searches, stage]
        ring = np.zeros(spread.shape, bool)
        frontier = self.curriculum.stage_nodes(self.tasks, stage + 1, for_gate=True)
        ring[:, : self.layout.vocabulary.node_ids] = frontier[searches]
        top = spread.argmax(axis=1)
        enough = spread >= COVERAGE_SHARE / ring.sum(axis=1, keepdims=True)
        answers = probabilities[:, self.layout.answer_at(stage)].argmax(axis=1)
        hits = np.tile(answers == self.tasks.target, (3, 1))
        hits[:, searches] = (
            top == self.labels[searches, stage],
            ring[np.arange(len(top)), top],
            (enough | ~ring).all(axis=1),
        )
        return dict(zip(("acc", "set_acc", "coverage"), hits, strict=True))
