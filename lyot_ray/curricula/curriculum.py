"""Curricula: which nodes each stage asks for, and with how many thoughts."""

from abc import abstractmethod
from collections.abc import Callable
from copy import deepcopy
from typing import ClassVar, Literal

import numpy as np

from lyot_ray.curricula.batch import Batch, thinking_tokens
from lyot_ray.curricula.stages import Layout, StageMix
from lyot_ray.settings import Variant, is_ours
from lyot_ray.tasks.graphs import Bools, Floats, Ints, Tasks, pick
from lyot_ray.tasks.vocabulary import Vocabulary

Budget = Literal["auto", "depth", "most"]
"""A thought for each hop, or the last stage's number for every task, which hides its depth.

A run's config turns `auto` into `most` where depths are mixed, and otherwise into `depth`.
"""


class Curriculum(Variant):
    """What each stage asks for. Subclass it, set `name`, and write `valid_nodes`.

    Annotated attributes are options. Chance and ceiling follow from the nodes that it returns.
    The other methods are for curricula that change the tokens too.
    """

    budget: Budget = "auto"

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

    def stage_nodes(self, tasks: Tasks, hops: int, *, for_gate: bool = False) -> Bools:
        """Those, but a task whose search has run out repeats its last stage that had any."""
        nodes_at: Callable[[Tasks, int], Bools] = self.gate_nodes if for_gate else self.valid_nodes
        # A user's class may work in place on what it is given.
        nodes = np.asarray(nodes_at(tasks if is_ours(nodes_at) else deepcopy(tasks), hops))
        if self._gives_most() and nodes.shape == tasks.distance.shape:
            has_run_out = (hops > tasks.depth) & ~nodes.any(axis=1)
            if has_run_out.any():
                earlier = self.stage_nodes(tasks, hops - 1, for_gate=for_gate)
                return np.where(has_run_out[:, None], earlier, nodes)
        return nodes

    def layout_for(
        self, vocabulary: Vocabulary, depth: int, cap: int | None, c_thought: int
    ) -> Layout:
        deepest = depth - (not self.marks_answer)
        last_stage = deepest if cap is None else min(deepest, cap)
        kind = self.marks_answer, self._gives_most(), self.truncates_prompt
        return Layout(vocabulary, last_stage, c_thought, *kind)

    def ignores_depth(self) -> bool:
        """Whether a trained model has one number of thoughts for all tasks, even deeper ones."""
        return self._gives_most()

    def longest_tail(self, layout: Layout, top_stage: int) -> int:
        """The most slots that a run has trained, if it has come as far as that stage."""
        return layout.slots(layout.last_stage if self.decodes_freely else top_stage)

    def most_passes(self, layout: Layout) -> int:
        """Each thought that is fed back starts a pass, as it needs the output before it."""
        return layout.last_stage * layout.c_thought * self.feeds_back + 1

    def readouts_a_row(self, layout: Layout) -> int:
        """At the last stage. Where each stage has its own prompt, a row trains just one."""
        return 1 if self.shows_label else layout.last_stage + 1

    def why_no_thoughts(self) -> str | None:
        writes = f"the {self.name} curriculum writes its steps as text"
        return writes if self.decodes_freely else None

    def why_no_feedback(self) -> str | None:
        return None if self.feeds_back else f"the {self.name} curriculum feeds nothing back"

    def check_layout(self, layout: Layout, depth: int) -> None:
        """Raises for settings that it would otherwise have to ignore."""
        if self.decodes_freely and (layout.c_thought > 1 or layout.last_stage < depth):
            raise ValueError("a text chain of thought takes neither c_thought nor max_latent_stage")
        if self.decodes_freely and layout.hides_depth:
            raise ValueError("a text chain of thought ends when it likes, so it takes no budget")

    def _gives_most(self) -> bool:
        return self.budget == "most"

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
            valid[:, asked, : vocabulary.node_ids] = self.stage_nodes(tasks, asked + 1)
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


class Latch(Curriculum):
    """The ring until the search reaches the target, and the target alone from then on."""

    name: ClassVar[str] = "latch"
    budget: Budget = "most"

    def valid_nodes(self, tasks: Tasks, hops: int) -> Bools:
        is_target = tasks.target[:, None] == np.arange(tasks.distance.shape[1])
        return np.where(tasks.depth[:, None] <= hops, is_target, tasks.distance == hops)

    def gate_nodes(self, tasks: Tasks, hops: int) -> Bools:
        return self.valid_nodes(tasks, hops)
