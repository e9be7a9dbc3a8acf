"""Graph families: each draws rooted components, and a task pairs one with its twin."""

from abc import abstractmethod
from itertools import count as numbers
from itertools import islice, pairwise
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from lyot_ray.errors import InputError
from lyot_ray.settings import Variant
from lyot_ray.tasks.graphs import ABSENT, Bools, Ints, Tasks, distances, pick


class Size(NamedTuple):
    """The most nodes, edges and hops that a task can have, its twin included."""

    nodes: int
    edges: int
    depth: int


class Family(Variant):
    """A kind of graph. Subclass it, set `name`, and write `size` and `components`.

    Annotated attributes are options. A task is one component and an unreachable copy of it, under
    shuffled ids, with a deepest node as the target. Draw at random only with `rng`.
    """

    @abstractmethod
    def size(self) -> Size:
        """The most that a task can have, its twin included."""

    @abstractmethod
    def components(self, count: int, rng: np.random.Generator) -> Ints:
        """Edges [graph, edge, (from, to)], with node 0 as the root. One graph stands for all.

        A graph with fewer edges fills up with (-1, -1).
        """

    def draw(self, count: int, rng: np.random.Generator, node_ids: int) -> Tasks:
        """Tasks before their ids and edges are shuffled. The target is a deepest node."""
        half = self.size().nodes // 2
        component = np.asarray(self.components(count, rng))
        self._check_components(component, count)
        twin = np.where(component == ABSENT, ABSENT, component + half)
        edges = np.concatenate([component, twin], axis=1)
        distance = distances(component, np.zeros(len(component), np.int64), half)
        may_be_target = self._may_be_target(distance)
        depths = distance[may_be_target]
        if not 1 <= depths.min() <= depths.max() <= self.size().depth:
            raise InputError(
                f"the {self.name} family drew a graph whose depth isn't 1 to size().depth"
            )
        target = pick(np.broadcast_to(may_be_target, (count, half)), rng)
        # A family of one shape has a handful of tasks: search each once, and repeat the result.
        repeats: Ints | slice = slice(None)
        if len(component) == 1:
            target, repeats = np.unique(target, return_inverse=True)
            edges = edges.repeat(len(target), axis=0)
        tasks = Tasks.from_edges(edges, np.zeros_like(target), target, target + half, node_ids)
        tasks.twin[:, :half] = np.arange(half, 2 * half)
        return tasks[repeats]

    def sample(self) -> Tasks:
        """A thousand tasks, which are the same every time."""
        return self.draw(1000, np.random.default_rng(0), self.size().nodes)

    def _may_be_target(self, distance: Ints) -> Bools:
        return np.asarray(distance == distance.max(axis=1, keepdims=True))

    def _check_components(self, edges: Ints, count: int) -> None:
        size = self.size()
        shapes = [(graphs, size.edges // 2, 2) for graphs in (1, count)]
        if edges.shape not in shapes or edges.dtype.kind != "i" or edges.max() >= size.nodes // 2:
            raise InputError(
                f"the {self.name} family's components must be integers below {size.nodes // 2} in "
                f"the shape {shapes[1]}, which is half of its size(), and not {edges.shape}"
            )


class Star(Family):
    """A root with `arms` paths of `length` edges each."""

    name: ClassVar[str] = "star"
    arms: int = Field(2, ge=1)
    length: int = Field(5, ge=1)

    def size(self) -> Size:
        edges = self.arms * self.length
        return Size(nodes=2 * (edges + 1), edges=2 * edges, depth=self.length)

    def components(self, count: int, rng: np.random.Generator) -> Ints:
        child = np.arange(1, self.arms * self.length + 1)
        return np.stack([np.maximum(child - self.arms, 0), child], axis=1)[None]


class Chain(Family):
    """One path of `length` edges."""

    name: ClassVar[str] = "chain"
    length: int = Field(10, ge=1)

    def size(self) -> Size:
        return Star(arms=1, length=self.length).size()

    def components(self, count: int, rng: np.random.Generator) -> Ints:
        return Star(arms=1, length=self.length).components(count, rng)


class Flower(Family):
    """A chain of petals, as the card's author defines it (seyedparsa/learn-own-thoughts).

    A petal joins one hub to the next by two routes, of `short` and `long` edges, and has a dead end
    of `dead_end` nodes from its first hub. The target is the last hub, which need not be deepest.
    """

    name: ClassVar[str] = "flower"
    petals: int = Field(5, ge=1)
    short: int = Field(3, ge=1)
    long: int = Field(5, ge=2)
    dead_end: int = Field(3, ge=0)

    def size(self) -> Size:
        edges = self.petals * (self.short + self.long + self.dead_end)
        depth = self.petals * min(self.short, self.long)
        return Size(nodes=2 * (edges - self.petals + 1), edges=2 * edges, depth=depth)

    def components(self, count: int, rng: np.random.Generator) -> Ints:
        edges: list[tuple[int, int]] = []
        others = numbers(self.petals + 1)  # the hubs come first
        for hub in range(self.petals):
            for route in (self.short, self.long):
                edges += pairwise([hub, *islice(others, route - 1), hub + 1])
            edges += pairwise([hub, *islice(others, self.dead_end)])
        return np.array([edges])

    def _may_be_target(self, distance: Ints) -> Bools:
        return np.asarray(np.indices(distance.shape)[1] == self.petals)
