"""Scores a model on held-out tasks: every stage and the answer, from one pass where it can."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from lyot_ray.evaluation.lens import lens_scores
from lyot_ray.methods.batch import Predictions, Reader
from lyot_ray.methods.bounds import GateRows, judged_groups, stage_bounds
from lyot_ray.methods.curriculum import Curriculum
from lyot_ray.methods.metrics import METRICS
from lyot_ray.methods.stages import Layout
from lyot_ray.records import FORWARD_CEILING, LAST_STAGE, Score
from lyot_ray.tasks.examples import Bools, Examples, Floats

Readings = Sequence[Predictions]
"""One for each batch of the exam."""


class Evaluator:
    """A fixed set of tasks, encoded once."""

    def __init__(
        self,
        tasks: Examples,
        curriculum: Curriculum,
        layout: Layout,
        rng: np.random.Generator,
        gate_rows: GateRows = "lower",
    ) -> None:
        layout = replace(layout, max_lengths=layout.max_lengths.widened(tasks.max_lengths))
        self.tasks, self.curriculum, self.layout = tasks, curriculum, layout
        *earlier, last = curriculum.exam(tasks, layout, rng)
        self.exam = [*earlier, replace(last, room=curriculum.room(layout))]
        stages = range(int(layout.final_stages(tasks).max()))
        self.bounds = [stage_bounds(tasks, s, curriculum, layout, gate_rows) for s in stages]
        self.groups = [judged_groups(tasks, s, curriculum, layout, gate_rows) for s in stages]
        self.lens_depths = curriculum.lens_depths(tasks, layout)

    def readings(self, read: Reader) -> Readings:
        return list(map(read, self.exam))

    def through_the_lens(self, readings: Readings, read: Reader) -> Floats:
        return self.curriculum.lens(self.exam, readings, read, self.layout)

    def lens_scores(self, readings: Readings, read: Reader) -> dict[str, Score]:
        if not self.lens_depths.any():
            return {}
        return lens_scores(self.tasks, self.through_the_lens(readings, read), self.lens_depths)

    def answer_scores(self, readings: Readings, split: str) -> dict[str, Score]:
        tasks, answer = self.tasks, readings[-1].answer
        accuracy = Score(float(tasks.is_right(answer).mean()), len(tasks), tasks.chance, 1.0)
        flaws = {
            f"{split}/{name}": Score(float(rows.mean()), len(tasks))
            for name, rows in tasks.flaws(answer).items()
        }
        return {f"{split}/acc": accuracy} | flaws

    def stage_scores(self, readings: Readings) -> dict[str, Score]:
        """`stageN/*`, for each stage before the last."""
        scores = {}
        for stage, bounds in enumerate(self.bounds):
            for metric, hits in zip(METRICS, self._marks(readings, stage), strict=True):
                lowest = min((hits[rows] for rows in self.groups[stage][metric]), key=np.mean)
                bound = bounds[metric]
                score = Score(float(lowest.mean()), len(lowest), bound.chance, bound.ceiling)
                scores[f"stage{stage}/{metric}"] = score
        return scores

    def scores(self, readings: Readings) -> dict[str, Score]:
        """`eval/*` for the full task, and each stage's."""
        scores = self.answer_scores(readings, "eval") | self.stage_scores(readings)
        if self.bounds:
            covered = fmean(scores[f"stage{s}/coverage"].value for s in range(len(self.bounds)))
            ceiling = fmean(bounds["coverage"].ceiling for bounds in self.bounds)
            scores["eval/coverage"] = Score(covered, len(self.tasks), 0.0, ceiling)
        for stage, bounds in enumerate(self.bounds):
            for metric in (m for m, each in bounds.items() if each.forward_ceiling < each.ceiling):
                scores[f"{FORWARD_CEILING}stage{stage}/{metric}"] = Score(
                    bounds[metric].forward_ceiling
                )
        if len(self.bounds) < self.layout.last_stage:
            scores[LAST_STAGE] = Score(float(self.layout.last_stage))
        return scores

    def predictions(self, readings: Readings) -> dict[str, Sequence[Any]]:
        """`shown` is the prompt as the model got it, where the curriculum changed that."""
        tasks, table, text = self.tasks, self.tasks.table(), self.layout.vocabulary.text
        usual = (row[skip:].tolist() for row, skip in zip(*tasks.prompts(), strict=True))
        pairs = zip(self.exam[-1].prompts, usual, strict=True)
        return {
            "task": range(len(tasks)),
            **{
                name: table.get(name, [None] * len(tasks))
                for name in ("prompt", "answer", "distractor")
            },
            "shown": [None if seen == own else text(seen) for seen, own in pairs],
            "prediction": list(map(text, readings[-1].answer.tolist())),
            "probability": readings[-1].confidence.tolist(),
            "correct": tasks.is_right(readings[-1].answer).tolist(),
            **tasks.transcripts(readings[-1].answer),
        }

    def _marks(self, readings: Readings, stage: int) -> Bools:
        """[metric, task]. One that is too shallow for the stage passes by its answer."""
        tasks, goes_on = self.tasks, self.layout.final_stages(self.tasks) > stage
        if goes_on.all():
            return self.curriculum.marks(tasks, stage, self.exam, readings)
        # With no `[A]`, the answer may depend on the stage, through its number of thoughts.
        answer = readings[-1 if self.layout.marks_answer else stage].answer
        marks = np.tile(tasks.is_right(answer), (len(METRICS), 1))
        exam = [batch[goes_on] for batch in self.exam]
        theirs = [each.rows(goes_on) for each in readings]
        marks[:, goes_on] = self.curriculum.marks(tasks[goes_on], stage, exam, theirs)
        return marks
