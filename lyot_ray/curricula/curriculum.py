"""Curricula: which nodes each stage asks for."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lyot_ray.curricula.batch import Batch, prompts
from lyot_ray.records import Variant
from lyot_ray.tasks.graphs import Bools, Ints, Tasks, pick
from lyot_ray.tasks.vocabulary import Vocabulary


@dataclass(frozen=True)
class Layout:
    """How a run spells its tasks. `last_stage` is the deepest task's depth, or the cap on it."""

    vocabulary: Vocabulary
    last_stage: int
    c_thought: int = 1

    def final_stages(self, tasks: Tasks) -> Ints:
        """The stage at which each task is asked for its answer."""
        return np.minimum(tasks.depth, self.last_stage)

    def slots(self, stage: int) -> int:
        """The longest tail at a stage: the root, the thoughts and `[A]`."""
        return stage * self.c_thought + 2


class Curriculum(Variant):
    @abstractmethod
    def valid_nodes(self, tasks: Tasks, hops: int) -> Bools:
        """[task, node id]: the right answers at `hops` from the root."""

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

        prompt, padding = prompts(tasks, vocabulary)
        slot = np.arange(readout.max() + 1)
        is_thought = (slot > 0) & (slot <= stages[:, -1:] * layout.c_thought)
        tail = np.where(is_thought, vocabulary["<|latent|>"], vocabulary["[A]"])
        tail[:, 0] = prompt[:, -1]
        return Batch(prompt[:, :-1], padding, tail, is_thought, readout, pick(valid, rng), valid)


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
