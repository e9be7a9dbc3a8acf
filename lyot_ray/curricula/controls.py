"""The controls that a reviewer asks for, and the answer-only curriculum."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
from pydantic import Field

from lyot_ray.curricula.batch import Batch, thinking_tokens
from lyot_ray.curricula.curriculum import Budget, Path, Ring
from lyot_ray.curricula.stages import Layout, StageMix
from lyot_ray.tasks.graphs import ABSENT, Bools, Floats, Ints, Tasks, pick


class Pause(Ring):
    """`ring` with pause tokens: as many positions to compute in, but nothing is fed back."""

    name: ClassVar[str] = "pause"
    feeds_back: ClassVar[bool] = False


class Text(Path):
    """A chain of thought in tokens: a shortest path, `[A]`, the answer. It all trains at once."""

    name: ClassVar[str] = "text"
    budget: Budget = "depth"
    decodes_freely: ClassVar[bool] = True
    feeds_back: ClassVar[bool] = False

    def lesson(
        self, tasks: Tasks, mix: StageMix, layout: Layout, rng: np.random.Generator
    ) -> tuple[Batch, Floats]:
        batch = self._written_out(tasks, layout, rng)
        counted = batch.readout <= tasks.depth[:, None] + 1
        return batch, (counted / counted.sum(axis=1, keepdims=True)).astype(np.float32)

    def exam(self, tasks: Tasks, layout: Layout, rng: np.random.Generator) -> list[Batch]:
        """Each step is scored after the true steps before it. The answer is left to decoding."""
        batch, stages = self._written_out(tasks, layout, rng), slice(layout.last_stage + 1)
        parts = {name: getattr(batch, name)[:, stages] for name in ("readout", "label", "valid")}
        return [replace(batch, **parts)]

    def _written_out(self, tasks: Tasks, layout: Layout, rng: np.random.Generator) -> Batch:
        vocabulary, rows, slots = layout.vocabulary, np.arange(len(tasks)), layout.last_stage + 2
        context, padding, tail, no_thoughts = thinking_tokens(
            tasks, tasks.depth, slots, vocabulary, False
        )
        valid = np.zeros((len(tasks), slots, len(vocabulary)), bool)
        label = np.empty((len(tasks), slots), np.int64)
        for slot in range(slots):
            row, edge = np.nonzero(tasks.edges[..., 0] == tail[:, slot, None])
            valid[row, slot, tasks.edges[row, edge, 1]] = True
            valid[:, slot, : vocabulary.node_ids] &= self.valid_nodes(tasks, slot + 1)
            valid[tasks.depth == slot, slot, vocabulary["[A]"]] = True
            valid[rows, slot, tasks.target] |= tasks.depth < slot
            label[:, slot] = pick(valid[:, slot], rng)
            tail[:, slot + 1 : slot + 2] = label[:, slot, None]
        readout = np.tile(np.arange(slots), (len(tasks), 1))
        return Batch(context, padding, tail, no_thoughts, readout, label, valid)


class AnswerOnly(Ring):
    """Stage s is the task itself, asked about a node at s+1 hops and that node's twin.

    A share `hidden` of those training rows shows `<|no-answer|>` in place of both candidates.
    Each stage has its own prompt, so a row trains one drawn stage whatever `stage_mixing` says.
    """

    name: ClassVar[str] = "answer-only"
    shows_label: ClassVar[bool] = True
    hidden: float = Field(0.75, ge=0, le=1)

    def lesson(
        self, tasks: Tasks, mix: StageMix, layout: Layout, rng: np.random.Generator
    ) -> tuple[Batch, Floats]:
        batch = self._asking(tasks, mix.draw(len(tasks), rng), self.hidden, layout, rng)
        return batch, np.ones((len(tasks), 1), np.float32)

    def exam(self, tasks: Tasks, layout: Layout, rng: np.random.Generator) -> list[Batch]:
        stages = (np.full(len(tasks), stage) for stage in range(layout.last_stage + 1))
        return [self._asking(tasks, each, 0.0, layout, rng) for each in stages]

    def _asking(
        self, tasks: Tasks, stages: Ints, hidden: float, layout: Layout, rng: np.random.Generator
    ) -> Batch:
        final = layout.final_stages(tasks)
        hops = np.minimum(np.minimum(stages, final) + 1, tasks.distance.max(axis=1))
        answers, ring = stages >= final, tasks.distance == hops[:, None]
        label = np.where(answers, tasks.target, pick(ring, rng))
        hides = ~answers & (rng.random(len(tasks)) < hidden)
        thoughts = self.thought_counts(tasks, stages, layout)
        return asking_about(tasks, label, ring, hides, thoughts, layout, is_marked=answers)


def asking_about(
    tasks: Tasks,
    label: Ints,
    ring: Bools,
    hides: Bools,
    thoughts: Ints,
    layout: Layout,
    is_marked: Bools | bool = False,
) -> Batch:
    """`label` beside its twin as the candidates. A row that `hides` them may name any of `ring`.

    A row is read at its last thought, or if it `is_marked`, at the `[A]` after that.
    """
    vocabulary, rows = layout.vocabulary, np.arange(len(tasks))
    twin = tasks.twin[rows, label]
    distractor = np.where((label == tasks.target) | (twin == ABSENT), tasks.distractor, twin)
    shown = np.where(hides, vocabulary["<|no-answer|>"], [label, distractor])
    valid = np.zeros((len(tasks), 1, len(vocabulary)), bool)
    valid[:, 0, : vocabulary.node_ids] = ring & hides[:, None]
    valid[rows, 0, label] = True
    asked, readout = replace(tasks, target=shown[0], distractor=shown[1]), thoughts + is_marked
    tokens = thinking_tokens(asked, thoughts, readout.max() + 1, vocabulary)
    return Batch(*tokens, readout[:, None], label[:, None], valid)
