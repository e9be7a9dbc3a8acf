"""Scores a model on held-out tasks: every stage and the answer, from one pass."""

from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from transformers import GPT2LMHeadModel

from lyot_ray.curricula.bounds import ANSWER, stage_bounds
from lyot_ray.curricula.curriculum import Curriculum, Layout
from lyot_ray.model.inputs import Inputs
from lyot_ray.model.tuned import tuned_states
from lyot_ray.records import Score
from lyot_ray.tasks.graphs import Bools, Floats, Tasks

COVERAGE_SHARE = 0.4
"""A ring is covered when each member has this share of an even split of the probability."""

ROWS_AT_ONCE = 256


class Exam:
    """A fixed set of tasks, encoded once and kept on the model's device."""

    def __init__(
        self,
        tasks: Tasks,
        curriculum: Curriculum,
        layout: Layout,
        rng: np.random.Generator,
        device: torch.device | str = "cpu",
    ) -> None:
        self.tasks, self.layout = tasks, layout
        self.batch = curriculum.encode(tasks, layout.last_stage, layout, rng)
        self.inputs = Inputs.of(self.batch, device)
        deepest = int(layout.final_stages(tasks).max())
        self.bounds = [stage_bounds(tasks, stage, curriculum, layout) for stage in range(deepest)]

    def probabilities(self, gpt2: GPT2LMHeadModel) -> Floats:
        """[task, stage, token], without dropout."""
        was_training = gpt2.training
        gpt2.eval()
        parts: list[Tensor] = []
        with torch.inference_mode():
            for start in range(0, len(self.inputs), ROWS_AT_ONCE):
                inputs = self.inputs[start : start + ROWS_AT_ONCE]
                parts.append(gpt2.lm_head(inputs.read(tuned_states(gpt2, inputs))).softmax(dim=-1))
        gpt2.train(was_training)
        return torch.cat(parts).cpu().numpy()

    def answer_scores(self, probabilities: Floats, split: str) -> dict[str, Score]:
        top = probabilities[:, -1].argmax(axis=1)
        right, wrong = top == self.tasks.target, top == self.tasks.distractor
        return {
            f"{split}/acc": Score(float(right.mean()), len(top), ANSWER.chance, ANSWER.ceiling),
            f"{split}/no_candidate": Score(float((~right & ~wrong).mean()), len(top)),
        }

    def stage_hits(self, probabilities: Floats, stage: int) -> dict[str, Bools]:
        """Which tasks count under each gate metric, among those deep enough to have the stage."""
        asked = self.layout.final_stages(self.tasks) > stage
        spread = probabilities[asked, stage]
        ring = np.zeros(spread.shape, bool)
        ring[:, : self.layout.vocabulary.node_ids] = self.tasks.distance[asked] == stage + 1
        top = spread.argmax(axis=1)
        enough = spread >= COVERAGE_SHARE / ring.sum(axis=1, keepdims=True)
        return {
            "acc": top == self.batch.label[asked, stage],
            "set_acc": ring[np.arange(len(top)), top],
            "coverage": np.asarray((enough | ~ring).all(axis=1)),
        }

    def scores(self, probabilities: Floats) -> dict[str, Score]:
        """`eval/*` for the full task, and `stageN/*` for each stage before the last."""
        scores = self.answer_scores(probabilities, "eval")
        for stage, bounds in enumerate(self.bounds):
            for metric, hits in self.stage_hits(probabilities, stage).items():
                bound = bounds[metric]
                score = Score(float(hits.mean()), len(hits), bound.chance, bound.ceiling)
                scores[f"stage{stage}/{metric}"] = score
        if self.bounds:
            covered = fmean(scores[f"stage{s}/coverage"].value for s in range(len(self.bounds)))
            scores["eval/coverage"] = Score(covered, len(self.tasks), 0.0, 1.0)
        return scores
