"""Reachability tasks as whole arrays, one row a task."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]

ABSENT = -1
"""Pads a row's edges, and stands for the distance to a node that can't be reached."""


@dataclass(frozen=True)
class Tasks:
    """Which of two candidates can be reached from the root?"""

    edges: Ints  # [task, edge, (from, to)]; a shorter row starts with ABSENT pairs
    root: Ints
    target: Ints
    distractor: Ints
    target_first: Bools  # the order in which the candidates are shown
    distance: Ints  # [task, node id]: hops from the root
    on_path: Bools  # [task, node id]: on some shortest path to the target
    twin: Ints  # [task, node id]: a reachable node's image in the twin, if there is a twin

    @classmethod
    def from_edges(
        cls, edges: Ints, root: Ints, target: Ints, distractor: Ints, node_ids: int
    ) -> Self:
        distance = distances(edges, root, node_ids)
        remaining = distances(edges[..., ::-1], target, node_ids)
        depth = np.take_along_axis(distance, target[:, None], axis=1)
        on_path = (distance >= 0) & (remaining >= 0) & (distance + remaining == depth)
        target_first, twin = np.ones(len(root), bool), np.full_like(distance, ABSENT)
        return cls(edges, root, target, distractor, target_first, distance, on_path, twin)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.root)

    def __getitem__(self, rows: slice | Ints | Bools) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def depth(self) -> Ints:
        """Hops from the root to the target."""
        return self.distance[np.arange(len(self)), self.target]

    @property
    def candidates(self) -> Ints:
        pair = np.stack([self.target, self.distractor], axis=1)
        return np.where(self.target_first[:, None], pair, pair[:, ::-1])

    @property
    def nodes(self) -> Bools:
        """[task, node id]: whether the id appears in an edge."""
        seen = np.zeros((len(self), self.distance.shape[1] + 1), bool)
        np.put_along_axis(seen, self.edges.reshape(len(self), -1), True, axis=1)
        return seen[:, :ABSENT]

    def reordered(self, rng: np.random.Generator) -> Self:
        """The same tasks, with edges and candidates shown in a new order."""
        keys = rng.random(self.edges.shape[:2]) + (self.edges[..., 0] != ABSENT)
        edges = self.edges[np.arange(len(self))[:, None], keys.argsort(axis=1)]
        return replace(self, edges=edges, target_first=rng.random(len(self)) < 0.5)

    def renamed(self, rng: np.random.Generator, pool: int) -> Self:
        """The same graphs, each under its own random permutation of the first `pool` ids."""
        rows = np.arange(len(self))
        new_id = np.tile(np.arange(self.distance.shape[1]), (len(self), 1))
        new_id[:, :pool] = rng.permuted(new_id[:, :pool], axis=1)
        first_cell = rows * new_id.shape[1]
        cells = (new_id + first_cell[:, None]).ravel()

        def moved(by_node: NDArray[Any]) -> NDArray[Any]:
            result = np.empty(by_node.size, by_node.dtype)
            result[cells] = by_node.ravel()
            return result.reshape(by_node.shape)

        def mapped(ids: Ints) -> Ints:
            offset = first_cell.reshape(-1, *[1] * (ids.ndim - 1))
            return np.where(ids == ABSENT, ABSENT, new_id.take(ids + offset))

        return replace(
            self,
            edges=mapped(self.edges),
            root=mapped(self.root),
            target=mapped(self.target),
            distractor=mapped(self.distractor),
            distance=moved(self.distance),
            on_path=moved(self.on_path),
            twin=moved(mapped(self.twin)),
        )

    def fingerprints(self) -> NDArray[np.uint64]:
        """A hash of each task's edges, in any order. Tasks on one graph share it."""
        codes = ((self.edges[..., 0] + 1) << 32 | (self.edges[..., 1] + 1)).astype(np.uint64)
        return _scramble(_scramble(codes).sum(axis=1))


def _scramble(codes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's mixing function. It maps 0 to 0, so padding adds nothing to a sum."""
    codes = (codes ^ (codes >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    codes = (codes ^ (codes >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return codes ^ (codes >> np.uint64(31))


def distances(edges: Ints, start: Ints, node_ids: int) -> Ints:
    """[task, node id]: hops from `start`, by a breadth-first search of all tasks at once."""
    return distances_from_any(edges, start[:, None] == np.arange(node_ids))


def distances_from_any(edges: Ints, is_start: Bools) -> Ints:
    """The same from each task's nearest start, where `is_start` is [task, node id]."""
    first_cell = np.arange(len(is_start)) * is_start.shape[1]
    real = edges[..., 0] != ABSENT
    source, sink = ((edges[..., end] + first_cell[:, None])[real] for end in (0, 1))
    distance = np.full(is_start.size, ABSENT)
    frontier, hops = np.flatnonzero(is_start), 0
    while len(frontier):
        distance[frontier] = hops
        reached = sink[distance[source] == hops]
        frontier, hops = reached[distance[reached] == ABSENT], hops + 1
    return distance.reshape(is_start.shape)


def pick(allowed: Bools, rng: np.random.Generator) -> Ints:
    """The index of one allowed entry along the last axis, drawn evenly."""
    counts = allowed.cumsum(axis=-1, dtype=np.int16)
    rank = (rng.random(allowed.shape[:-1]) * counts[..., -1]).astype(np.int16)
    return np.asarray((counts > rank[..., None]).argmax(axis=-1))
