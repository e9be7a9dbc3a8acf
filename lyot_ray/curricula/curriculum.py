"""Curricula: which nodes each stage asks for."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from lyot_ray.curricula.batch import Batch, thinking_tokens
from lyot_ray.settings import Variant
from lyot_ray.tasks.graphs import Bools, Floats, Ints, Tasks, pick
from lyot_ray.tasks.vocabulary import Vocabulary


@dataclass(frozen=True)
class Layout:
    """How a run spells its tasks. `last_stage` is the deepest task's final stage, or the cap."""

    vocabulary: Vocabulary
    last_stage: int
    c_thought: int = 1
    marks_answer: bool = True
    """Whether the answer follows an `[A]`, in a stage of its own after the last hop's."""

    def final_stages(self, tasks: Tasks) -> Ints:
        """The stage at which each task is asked for its answer."""
        return np.minimum(tasks.depth - (not self.marks_answer), self.last_stage)

    def slots(self, stage: int) -> int:
        """The longest tail at a stage: the root, the thoughts and any `[A]`."""
        return 1 + stage * self.c_thought + self.marks_answer


@dataclass(frozen=True)
class StageMix:
    """A row trains at `stage`, or with probability `uniform_prob` at any stage up to it.

    A row can't train beyond its own final stage. Either it trains there in place of the later
    ones, or its draw is over its own stages only, if `final_stages` gives those.
    """

    stage: int
    uniform_prob: float
    in_expectation: bool
    final_stages: Ints | None = None

    @property
    def shares(self) -> Floats:
        """[stage], for a row that is deep enough for them all."""
        return np.asarray(replace(self, final_stages=None).row_shares(1)[0])

    def row_shares(self, rows: int) -> Floats:
        """[row, stage]"""
        tops = np.full(rows, self.stage) if self.final_stages is None else self.final_stages
        top, stages = np.minimum(tops, self.stage)[:, None], np.arange(self.stage + 1)
        shares = (stages <= top) * (self.uniform_prob / (top + 1))
        return np.asarray(shares + (stages == top) * (1 - self.uniform_prob))

    def draw(self, rows: int, rng: np.random.Generator) -> Ints:
        below = self.row_shares(rows).cumsum(axis=1)
        return np.asarray((below / below[:, -1:] <= rng.random((rows, 1))).sum(axis=1))

    def weights(self, rows: int, rng: np.random.Generator) -> Floats:
        """[row, stage]"""
        if self.in_expectation:
            return self.row_shares(rows).astype(np.float32)
        return np.eye(self.stage + 1, dtype=np.float32)[self.draw(rows, rng)]


class Curriculum(Variant):
    """What each stage asks for. Subclass it, set `name`, and write `valid_nodes`.

    Annotated attributes are options. Chance and ceiling follow from the nodes that it returns.
    The other methods are for curricula that change the tokens too.
    """

    shows_label: ClassVar[bool] = False
    """Whether every stage has its label among the two candidates."""
    decodes_freely: ClassVar[bool] = False
    """Whether the model writes its own steps, as text, before it answers."""
    feeds_back: ClassVar[bool] = True
    """Whether a thought's input is a hidden state, and not just the token `<|latent|>`."""
    marks_answer: ClassVar[bool] = True
    truncates_prompt: ClassVar[bool] = False
    """Whether `backprop_passes` counts the prompt as part of the first pass."""

    @abstractmethod
    def valid_nodes(self, tasks: Tasks, hops: int) -> Bools:
        """[task, node id]: the right answers at `hops` from the root."""

    def gate_nodes(self, tasks: Tasks, hops: int) -> Bools:
        """[task, node id]: what `set_acc` and `coverage` count at `hops` from the root."""
        return np.asarray(tasks.distance == hops)

    def layout_for(
        self, vocabulary: Vocabulary, depth: int, cap: int | None, c_thought: int
    ) -> Layout:
        deepest = depth - (not self.marks_answer)
        last_stage = deepest if cap is None else min(deepest, cap)
        return Layout(vocabulary, last_stage, c_thought, self.marks_answer)

    def thought_counts(self, tasks: Tasks, stages: Ints | int, layout: Layout) -> Ints:
        """How many each task gets at its stage."""
        return np.minimum(stages, layout.final_stages(tasks)) * layout.c_thought

    def lesson(
        self, tasks: Tasks, mix: StageMix, layout: Layout, rng: np.random.Generator
    ) -> tuple[Batch, Floats]:
        """Rows to train on, and the weight of each readout."""
        return self.encode(tasks, mix.stage, layout, rng), mix.weights(len(tasks), rng)

    def exam(self, tasks: Tasks, layout: Layout, rng: np.random.Generator) -> list[Batch]:
        """Batches whose readouts, side by side, are all the stages."""
        return [self.encode(tasks, layout.last_stage, layout, rng)]

    def encode(self, tasks: Tasks, stage: int, layout: Layout, rng: np.random.Generator) -> Batch:
        """One batch for all stages up to `stage`. A row repeats its final stage beyond that."""
        vocabulary, rows = layout.vocabulary, np.arange(len(tasks))
        final = layout.final_stages(tasks)[:, None]
        stages = np.minimum(np.arange(stage + 1), final)
        answers = stages == final
        readout = stages * layout.c_thought + answers

        valid = np.zeros((len(tasks), stage + 1, len(vocabulary)), bool)
        for asked in range(min(stage + 1, layout.last_stage)):
            valid[:, asked, : vocabulary.node_ids] = self.valid_nodes(tasks, asked + 1)
        valid[answers] = False
        valid[rows, :, tasks.target] |= answers

        thoughts, slots = stages[:, -1] * layout.c_thought, readout.max() + 1
        tokens = thinking_tokens(tasks, thoughts, slots, vocabulary, self.feeds_back)
        return Batch(*tokens, readout, pick(valid, rng), valid)


class Ring(Curriculum):
    """Any node at exactly that distance from the root."""

    name: ClassVar[str] = "ring"

    def valid_nodes(self, tasks: Tasks, hops: int) -> Bools:
        return np.asarray(tasks.distance == hops)


class Path(Curriculum):
    """A node at that distance on a shortest path to the target."""

    name: ClassVar[str] = "path"

    def valid_nodes(self, tasks: Tasks, hops: int) -> Bools:
        return np.asarray((tasks.distance == hops) & tasks.on_path)


class Ball(Curriculum):
    """Any node within that distance from the root, but for the root, which the prompt shows."""

    name: ClassVar[str] = "ball"

    def valid_nodes(self, tasks: Tasks, hops: int) -> Bools:
        return np.asarray((tasks.distance >= 1) & (tasks.distance <= hops))

    def gate_nodes(self, tasks: Tasks, hops: int) -> Bools:
        return self.valid_nodes(tasks, hops)
