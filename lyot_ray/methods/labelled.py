"""The curricula that put a label on each thought."""

from typing import ClassVar

import numpy as np

from lyot_ray.methods.curriculum import Budget, Curriculum
from lyot_ray.tasks.examples import Bools, Examples


class Ring(Curriculum):
    """Any word that is right at that hop: on a graph, any node that far from the root."""

    name: ClassVar[str] = "ring"

    def valid_nodes(self, tasks: Examples, hops: int) -> Bools:
        return tasks.frontier(hops)


class Path(Curriculum):
    """The step's own word: on a graph, a node on a shortest path to the target."""

    name: ClassVar[str] = "path"

    def valid_nodes(self, tasks: Examples, hops: int) -> Bools:
        return tasks.on_the_way(hops)


class Ball(Curriculum):
    """Any node within that distance from the root, but for the root, which the prompt shows."""

    name: ClassVar[str] = "ball"

    def valid_nodes(self, tasks: Examples, hops: int) -> Bools:
        return np.asarray(((distance := tasks.graphs.distance) >= 1) & (distance <= hops))

    def gate_nodes(self, tasks: Examples, hops: int) -> Bools:
        return self.valid_nodes(tasks, hops)


class Latch(Curriculum):
    """The ring until the search reaches the target, and the target alone from then on."""

    name: ClassVar[str] = "latch"
    budget: Budget = "most"

    def valid_nodes(self, tasks: Examples, hops: int) -> Bools:
        is_target = tasks.graphs.target[:, None] == np.arange(tasks.vocabulary.node_ids)
        return np.where(tasks.depth[:, None] <= hops, is_target, tasks.frontier(hops))

    def gate_nodes(self, tasks: Examples, hops: int) -> Bools:
        return self.valid_nodes(tasks, hops)
