"""Answer-only training as its author defines it (ATC; arXiv 2609.19717)."""

from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np

from lyot_ray.methods.answer_only import AnswerOnly, asking_about
from lyot_ray.methods.batch import Batch
from lyot_ray.methods.special_tokens import SpecialTokens
from lyot_ray.methods.stages import Layout, StageMix
from lyot_ray.tasks.examples import ABSENT, Examples, Ints, MaxLengths, pick
from lyot_ray.tasks.graphs import Graphs
from lyot_ray.tasks.vocabulary import Vocabulary


class Atc(AnswerOnly):
    """Stage s asks the task's own question about a node at s+1 hops and its twin, with no `[A]`.

    So a task of depth d is whole at stage d-1. A share `hidden` of all training rows shows
    `<|no-answer|>` in place of both candidates. `budget` gives a row at stage s its thoughts:
    min(s, d-1) for `depth`, s for `stage`, and the last stage's for `most`. `none` is a control.
    """

    name: ClassVar[str] = "atc"
    special_tokens: ClassVar[SpecialTokens] = SpecialTokens(after=())
    budget: Literal["depth", "stage", "most", "none"] = "depth"  # type: ignore[assignment]

    def layout_for(
        self, vocabulary: Vocabulary, max_lengths: MaxLengths, cap: int | None, c_thought: int
    ) -> Layout:
        layout = super().layout_for(vocabulary, max_lengths, cap, c_thought)
        last_stage = min(layout.last_stage, max_lengths.hops - 1)
        return replace(layout, last_stage=last_stage, marks_answer=False, prompt_is_a_pass=True)

    def _gives_most(self) -> bool:
        return False  # a task is whole at its own depth's stage, however many thoughts it has

    def ignores_depth(self) -> bool:
        return self.budget in ("stage", "most")

    def longest_suffix(self, layout: Layout, top_stage: int) -> int:
        return layout.positions({"most": layout.last_stage, "none": 0}.get(self.budget, top_stage))

    def thought_counts(self, tasks: Examples, stages: Ints | int, layout: Layout) -> Ints:
        if self.budget == "depth":
            return super().thought_counts(tasks, stages, layout)
        counted = {"stage": stages, "most": layout.last_stage, "none": 0}[self.budget]
        return np.broadcast_to(counted * layout.c_thought, len(tasks)).copy()

    def collate(
        self, tasks: Examples, mix: StageMix, layout: Layout, rng: np.random.Generator
    ) -> Batch:
        # A shallow row that isn't mixed stays at the run's stage, which its budget may count.
        is_mixed = rng.random(len(tasks)) < mix.uniform_prob
        stages = np.where(is_mixed, replace(mix, uniform_prob=1).draw(len(tasks), rng), mix.stage)
        batch = self._rows(tasks.graphs, stages, layout, rng, is_training=True)
        return replace(batch, weights=np.ones((len(tasks), 1), np.float32))

    def evaluation_batches(
        self, tasks: Examples, layout: Layout, rng: np.random.Generator
    ) -> list[Batch]:
        stages = (np.full(len(tasks), stage) for stage in range(layout.last_stage + 1))
        return [self._rows(tasks.graphs, each, layout, rng, is_training=False) for each in stages]

    def _rows(
        self,
        tasks: Graphs,
        stages: Ints,
        layout: Layout,
        rng: np.random.Generator,
        is_training: bool,
    ) -> Batch:
        is_whole = stages >= layout.final_stages(tasks)
        ring = tasks.distance == np.where(is_whole, tasks.depth, stages + 1)[:, None]
        # Training asks about any of the deepest nodes, where each has a twin to stand beside it.
        has_twins = (tasks.twin != ABSENT).any(axis=1)
        label = np.where(is_whole & ~(is_training & has_twins), tasks.target, pick(ring, rng))
        hides = rng.random(len(tasks)) < (self.hidden if is_training else 0.0)
        return asking_about(
            tasks, label, ring, hides, self.thought_counts(tasks, stages, layout), layout
        )
