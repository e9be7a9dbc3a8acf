"""Scores a model on held-out tasks: every stage and the answer, from one pass where it can."""

from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
from transformers import GPT2LMHeadModel

from lyot_ray.curricula.bounds import ANSWER, stage_bounds
from lyot_ray.curricula.curriculum import Curriculum, Layout
from lyot_ray.evaluation.readouts import decoded_answers, readout_probabilities, scoring
from lyot_ray.model.feedback import Feedback
from lyot_ray.model.inputs import Inputs
from lyot_ray.records import Score
from lyot_ray.tasks.graphs import Bools, Floats, Ints, Tasks

COVERAGE_SHARE = 0.4
"""A ring is covered when each member has this share of an even split of the probability."""


class Evaluator:
    """A fixed set of tasks, encoded once and kept on the model's device."""

    def __init__(
        self,
        tasks: Tasks,
        curriculum: Curriculum,
        layout: Layout,
        rng: np.random.Generator,
        device: torch.device | str = "cpu",
        all_rows: bool = False,
    ) -> None:
        """With `all_rows`, a stage's scores include the answers of tasks too shallow for it."""
        self.all_rows = all_rows
        self.tasks, self.curriculum, self.layout = tasks, curriculum, layout
        batches = curriculum.exam(tasks, layout, rng)
        self.inputs = [Inputs.of(batch, device) for batch in batches]
        self.labels = np.concatenate([batch.label for batch in batches], axis=1)
        deepest = int(layout.final_stages(tasks).max())
        self.bounds = [stage_bounds(tasks, s, curriculum, layout, all_rows) for s in range(deepest)]

    def probabilities(self, gpt2: GPT2LMHeadModel, feedback: Feedback | None = None) -> Floats:
        """[task, stage, token]"""
        with scoring(gpt2, feedback):
            found = torch.cat(
                [readout_probabilities(gpt2, i, feedback) for i in self.inputs], dim=1
            )
            if self.curriculum.decodes_freely:
                marker, most_steps = self.layout.vocabulary["[A]"], self.layout.last_stage
                found[:, -1] = decoded_answers(gpt2, self.inputs[0], marker, most_steps)
        return found.cpu().numpy()

    @property
    def lens_depths(self) -> Ints:
        """How many hops each task's thoughts stand for."""
        thoughts = self.curriculum.thought_counts(self.tasks, self.layout.last_stage, self.layout)
        return np.minimum(self.layout.final_stages(self.tasks), thoughts)

    def through_the_lens(
        self, probabilities: Floats, gpt2: GPT2LMHeadModel, feedback: Feedback | None
    ) -> Floats:
        """The same, with each stage's read on the way to the answer, on the task's own prompt."""
        if not self.curriculum.shows_label:  # no stage has a prompt of its own
            return probabilities
        inputs, stages = self.inputs[-1], torch.arange(self.layout.last_stage + 1)
        slots = (stages * self.layout.c_thought).to(inputs.readout).minimum(inputs.readout)
        slots[:, -1:] = inputs.readout
        with scoring(gpt2, feedback):
            return (
                readout_probabilities(gpt2, replace(inputs, readout=slots), feedback).cpu().numpy()
            )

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
                bound = bounds[metric]
                score = Score(float(hits.mean()), len(hits), bound.chance, bound.ceiling)
                scores[f"stage{stage}/{metric}"] = score
        return scores

    def scores(self, probabilities: Floats) -> dict[str, Score]:
        """`eval/*` for the full task, and each stage's."""
        scores = self.answer_scores(probabilities, "eval") | self.stage_scores(probabilities)
        if self.bounds:
            covered = fmean(scores[f"stage{s}/coverage"].value for s in range(len(self.bounds)))
            ceiling = fmean(bounds["coverage"].ceiling for bounds in self.bounds)
            scores["eval/coverage"] = Score(covered, len(self.tasks), 0.0, ceiling)
        return scores

    def _stage_hits(self, probabilities: Floats, stage: int) -> dict[str, Bools]:
        """Which tasks count under each gate metric."""
        asked = self.layout.final_stages(self.tasks) > stage
        spread = probabilities[asked, stage]
        ring = np.zeros(spread.shape, bool)
        frontier = self.curriculum.gate_nodes(self.tasks, stage + 1)
        ring[:, : self.layout.vocabulary.node_ids] = frontier[asked]
        top = spread.argmax(axis=1)
        enough = spread >= COVERAGE_SHARE / ring.sum(axis=1, keepdims=True)
        hits = {
            "acc": top == self.labels[asked, stage],
            "set_acc": ring[np.arange(len(top)), top],
            "coverage": np.asarray((enough | ~ring).all(axis=1)),
        }
        # A shallow task's answer may depend on the stage, through its number of thoughts.
        answers = probabilities[:, -1 if self.layout.marks_answer else stage].argmax(axis=1)
        answered = (answers == self.tasks.target)[~asked & self.all_rows]
        return {metric: np.concatenate([each, answered]) for metric, each in hits.items()}
