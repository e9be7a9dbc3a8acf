"""Scores a model on held-out tasks: every stage and the answer, from one pass where it can."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any, cast

import numpy as np

from lyot_ray.evaluation.lens import lens_scores
from lyot_ray.evaluation.predicting import predict
from lyot_ray.evaluation.timing import Timing
from lyot_ray.methods.bounds import GateRows, all_stage_bounds, judged_groups
from lyot_ray.methods.curriculum import Curriculum
from lyot_ray.methods.method import Method
from lyot_ray.methods.metrics import METRICS
from lyot_ray.methods.predictions import Predictions
from lyot_ray.methods.stages import Layout
from lyot_ray.model.latent import LatentModel
from lyot_ray.records import FORWARD_CEILING, LAST_STAGE, Score
from lyot_ray.tasks.examples import Bools, Examples, Floats

Found = Sequence[Predictions]
"""The predictions for each of an evaluator's batches."""


class Evaluator:
    """A fixed set of tasks, encoded once."""

    def __init__(
        self,
        tasks: Examples,
        method: Method,
        layout: Layout,
        rng: np.random.Generator,
        gate_rows: GateRows = "lower",
        *,
        answers_only: bool = False,
    ) -> None:
        """With `answers_only`, no stage is scored, so the tasks need no steps."""
        layout = replace(layout, max_lengths=layout.max_lengths.widened(tasks.max_lengths))
        self.tasks, self.method, self.layout = tasks, method, layout
        self._thoughts = method.thought_counts(tasks, layout.last_stage, layout)
        if answers_only:
            earlier, last = [], method.prompt_batch(tasks, self._thoughts, layout)
        else:
            *earlier, last = method.evaluation_batches(tasks, layout, rng)
        self.batches = [*earlier, replace(last, max_new_tokens=method.generation_limits(layout))]
        self._curriculum = cast(Curriculum, method)  # no other method has stages or a lens
        self.bounds = [] if answers_only else all_stage_bounds(tasks, method, layout, gate_rows)
        self.groups = [
            judged_groups(tasks, stage, self._curriculum, layout, gate_rows)
            for stage in range(len(self.bounds))
        ]
        self.lens_depths = method.lens_depths(tasks, layout)

    def predict(self, model: LatentModel, timing: Timing | None = None) -> Found:
        """`timing` counts the answers, and not the stages."""
        *earlier, prompts = self.batches
        return [*(predict(model, each) for each in earlier), predict(model, prompts, timing=timing)]

    def through_the_lens(self, found: Found, model: LatentModel) -> Floats:
        return self._curriculum.lens(self.batches[-1], found, partial(predict, model), self.layout)

    def lens_scores(self, found: Found, model: LatentModel) -> dict[str, Score]:
        if not self.lens_depths.any():
            return {}
        return lens_scores(self.tasks, self.through_the_lens(found, model), self.lens_depths)

    def answer_scores(self, found: Found, split: str) -> dict[str, Score]:
        tasks, answer = self.tasks, found[-1].answer
        scores = {"acc": Score(float(tasks.is_right(answer).mean()), len(tasks), tasks.chance, 1.0)}
        for name, rows in tasks.flaws(answer).items():
            scores[name] = Score(float(rows.mean()), len(tasks))
        if self.method.has_own_inference():
            scores["thoughts"] = Score(float(found[-1].thoughts.mean()), len(tasks))
        return {f"{split}/{name}": score for name, score in scores.items()}

    def stage_scores(self, found: Found) -> dict[str, Score]:
        """`stageN/*`, for each stage before the last."""
        scores = {}
        for stage, bounds in enumerate(self.bounds):
            for metric, hits in zip(METRICS, self._stage_metrics(found, stage), strict=True):
                lowest = min((hits[rows] for rows in self.groups[stage][metric]), key=np.mean)
                bound = bounds[metric]
                score = Score(float(lowest.mean()), len(lowest), bound.chance, bound.ceiling)
                scores[f"stage{stage}/{metric}"] = score
        return scores

    def scores(self, found: Found) -> dict[str, Score]:
        """`eval/*` for the full task, and each stage's scores."""
        scores = self.answer_scores(found, "eval") | self.stage_scores(found)
        if self.bounds:
            covered = fmean(scores[f"stage{s}/coverage"].value for s in range(len(self.bounds)))
            ceiling = fmean(bounds["coverage"].ceiling for bounds in self.bounds)
            scores["eval/coverage"] = Score(covered, len(self.tasks), 0.0, ceiling)
        for stage, bounds in enumerate(self.bounds):
            for metric, bound in bounds.items():
                if bound.forward_ceiling < bound.ceiling:
                    name = f"{FORWARD_CEILING}stage{stage}/{metric}"
                    scores[name] = Score(bound.forward_ceiling)
        if len(self.bounds) < self.layout.last_stage:
            scores[LAST_STAGE] = Score(float(self.layout.last_stage))
        return scores

    def table(self, found: Found, benchmark: str | None = None) -> dict[str, Sequence[Any]]:
        """The columns of `predictions`. `shown` is the prompt, where the method changed that."""
        tasks, table, text = self.tasks, self.tasks.table(), self.layout.vocabulary.text
        usual = (row[skip:].tolist() for row, skip in zip(*tasks.prompts(), strict=True))
        pairs = zip(self.batches[-1].prompt_lists(), usual, strict=True)
        last = found[-1]
        thoughts = self.method.thoughts_used(last.thoughts, self._thoughts, self.layout)
        return {
            "task": range(len(tasks)),
            **{
                name: table.get(name, [None] * len(tasks))
                for name in ("prompt", "answer", "distractor")
            },
            "shown": [None if seen == own else text(seen) for seen, own in pairs],
            "prediction": list(map(text, last.answer.tolist())),
            "probability": last.confidence.tolist(),
            "correct": tasks.is_right(last.answer).tolist(),
            "text": list(map(self.layout.vocabulary.transcript, last.written.tolist())),
            "tokens": last.tokens.tolist(),
            "thoughts": thoughts.tolist(),
            "passes": last.passes.tolist(),
            "benchmark": [benchmark] * len(tasks),
        }

    def _stage_metrics(self, found: Found, stage: int) -> Bools:
        """[metric, task]. A task that is too shallow for the stage passes by its answer."""
        tasks, goes_on = self.tasks, self.layout.final_stages(self.tasks) > stage
        if goes_on.all():
            return self._curriculum.stage_metrics(tasks, stage, self.batches, found)
        # With no `[A]`, the answer may depend on the stage, through its number of thoughts.
        answer = found[-1 if self.layout.marks_answer else stage].answer
        passes = np.tile(tasks.is_right(answer), (len(METRICS), 1))
        batches = [batch[goes_on] for batch in self.batches]
        theirs = [each.rows(goes_on) for each in found]
        passes[:, goes_on] = self._curriculum.stage_metrics(tasks[goes_on], stage, batches, theirs)
        return passes
