"""The answer-only curriculum, which asks ever harder questions about a graph."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
from pydantic import Field

from lyot_ray.methods.batch import Batch
from lyot_ray.methods.labelled import Ring
from lyot_ray.methods.metrics import Bounds
from lyot_ray.methods.predictions import Predict, Predictions
from lyot_ray.methods.stages import Layout, StageMix
from lyot_ray.tasks.examples import ABSENT, Bools, Examples, Floats, Ints, pick
from lyot_ray.tasks.graphs import Graphs


class AnswerOnly(Ring):
    """Stage s is the task itself, asked about a node at s+1 hops and that node's twin.

    A share `hidden` of those training rows shows `<|no-answer|>` in place of both candidates.
    Each stage has its own prompt, so a row trains one drawn stage whatever `stage_mixing` says.
    """

    name: ClassVar[str] = "answer-only"
    hidden: float = Field(0.75, ge=0, le=1)

    def collate(
        self, tasks: Examples, mix: StageMix, layout: Layout, rng: np.random.Generator
    ) -> Batch:
        batch = self._asking(tasks.graphs, mix.draw(len(tasks), rng), self.hidden, layout, rng)
        return replace(batch, weights=np.ones((len(tasks), 1), np.float32))

    def evaluation_batches(
        self, tasks: Examples, layout: Layout, rng: np.random.Generator
    ) -> list[Batch]:
        stages = (np.full(len(tasks), stage) for stage in range(layout.last_stage + 1))
        return [self._asking(tasks.graphs, each, 0.0, layout, rng) for each in stages]

    def labels_each_thought(self, layout: Layout) -> bool:
        return not layout.last_stage

    def bounds(self, tasks: Examples, stage: int, layout: Layout) -> dict[str, Bounds]:
        """A stage asks for the one member of the ring that its prompt shows."""
        is_alone = self.stage_nodes(tasks, stage + 1, for_gate=True).sum(axis=1) == 1
        shown = Bounds(tasks.chance, 1.0)
        return {"acc": shown, "set_acc": shown, "coverage": Bounds(0.0, float(is_alone.mean()))}

    def lens(
        self, prompts: Batch, found: Sequence[Predictions], predict: Predict, layout: Layout
    ) -> Floats:
        last = prompts.label_positions
        positions = np.minimum(np.arange(layout.last_stage + 1) * layout.c_thought, last)
        positions[:, -1:] = last
        return predict(replace(prompts, label_positions=positions)).probabilities

    def _asking(
        self, tasks: Graphs, stages: Ints, hidden: float, layout: Layout, rng: np.random.Generator
    ) -> Batch:
        final = layout.final_stages(tasks)
        hops = np.minimum(np.minimum(stages, final) + 1, tasks.distance.max(axis=1))
        answers, ring = stages >= final, tasks.distance == hops[:, None]
        label = np.where(answers, tasks.target, pick(ring, rng))
        hides = ~answers & (rng.random(len(tasks)) < hidden)
        thoughts = self.thought_counts(tasks, stages, layout)
        return asking_about(tasks, label, ring, hides, thoughts, layout, is_marked=answers)


def asking_about(
    tasks: Graphs,
    label: Ints,
    ring: Bools,
    hides: Bools,
    thoughts: Ints,
    layout: Layout,
    is_marked: Bools | bool = False,
) -> Batch:
    """Rows whose candidates are `label` and its twin. One that `hides` them may name any of `ring`.

    A row is read at its last thought, or if it `is_marked`, at the `[A]` after that.
    """
    vocabulary, rows = layout.vocabulary, np.arange(len(tasks))
    twin = tasks.twin[rows, label]
    distractor = np.where((label == tasks.target) | (twin == ABSENT), tasks.distractor, twin)
    shown = np.where(hides, vocabulary["<|no-answer|>"], [label, distractor])
    valid = np.zeros((len(tasks), 1, len(vocabulary)), bool)
    valid[:, 0, : vocabulary.node_ids] = ring & hides[:, None]
    valid[rows, 0, label] = True
    asked = replace(tasks, target=shown[0], distractor=shown[1])
    positions = (thoughts + is_marked)[:, None]
    return layout.special_tokens.batch(asked, thoughts, positions, label[:, None], valid)
