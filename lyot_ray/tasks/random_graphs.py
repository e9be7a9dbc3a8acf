"""Families whose graphs differ in shape and depth from task to task."""

from typing import ClassVar, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from lyot_ray.errors import InputError
from lyot_ray.tasks.examples import ABSENT, Bools, Floats, Ints, pick
from lyot_ray.tasks.families import Family, Size
from lyot_ray.tasks.graphs import Graphs, distances

MOST_EMPTY_DRAWS = 5
MOST_BARREN_DRAWS = 50
"""The most draws in a row that may add no task.

A depth that one DAG in a few hundred has must never reach this by chance.
"""


class _MixedDepth(Family):
    nodes: int
    min_depth: int = Field(2, ge=1)
    max_depth: int = Field(4, ge=1)

    @model_validator(mode="after")
    def _depths_fit(self) -> Self:
        if not self.min_depth <= self.max_depth < self.nodes // 2:
            raise ValueError("it needs min_depth <= max_depth < nodes / 2")
        return self


class Tree(_MixedDepth):
    """A random tree and its twin, of `nodes` in all. Depths are drawn evenly."""

    name: ClassVar[str] = "tree"
    nodes: int = Field(20, ge=4, multiple_of=2)

    def size(self) -> Size:
        return Size(self.nodes, self.nodes - 2, self.max_depth)

    def components(self, count: int, rng: np.random.Generator) -> Ints:
        half, rows = self.nodes // 2, np.arange(count)
        depth = rng.integers(self.min_depth, self.max_depth + 1, size=count)
        level, parent = np.zeros((2, count, half), np.int64)
        for child in range(1, half):  # a path of that depth first, then nodes that stay within it
            anywhere = pick(level[:, :child] < depth[:, None], rng)
            parent[:, child] = np.where(child <= depth, child - 1, anywhere)
            level[:, child] = level[rows, parent[:, child]] + 1
        return np.stack([parent, np.broadcast_to(np.arange(half), parent.shape)], axis=2)[:, 1:]


class UniformTree(_MixedDepth):
    """A uniformly random labelled tree and its twin, of `nodes` in all, within those depths.

    The defaults are the tree20 task of ATC (arXiv 2609.19717).
    """

    name: ClassVar[str] = "uniform-tree"
    nodes: int = Field(40, ge=6, multiple_of=2)
    min_depth: int = Field(3, ge=1)
    max_depth: int = Field(16, ge=1)

    def size(self) -> Size:
        return Size(self.nodes, self.nodes - 2, self.max_depth)

    def components(self, count: int, rng: np.random.Generator) -> Ints:
        parts: list[Ints] = []
        while sum(map(len, parts)) < count:
            trees = self._decoded(count + 500, rng)
            depth = distances(trees, np.zeros(len(trees), np.int64), self.nodes // 2).max(axis=1)
            parts.append(trees[(depth >= self.min_depth) & (depth <= self.max_depth)])
            if len(parts) == MOST_EMPTY_DRAWS and not any(map(len, parts)):
                raise InputError(f"hardly any tree fits {self.settings()}: widen its depths")
        return np.concatenate(parts)[:count]

    def _decoded(self, count: int, rng: np.random.Generator) -> Ints:
        """Trees from Prüfer's sequences, each of which lists the parents as leaves are plucked."""
        half, rows = self.nodes // 2, np.arange(count)
        parents = np.pad(rng.integers(half, size=(count, half - 2)), ((0, 0), (0, 1)))
        children_left = (parents[..., None] == np.arange(half)).sum(axis=1)
        leaves = np.empty_like(parents)
        for index in range(half - 1):
            leaves[:, index] = leaf = (children_left == 0).argmax(axis=1)
            children_left[rows, leaf] = ABSENT
            children_left[rows, parents[:, index]] -= 1
        return np.stack([parents, leaves], axis=2)


class TwinDag(Tree):
    """A random DAG and its twin, so that no feature of a candidate alone gives it away.

    It is a `Tree` with more edges, up to `max_edges` in all, of which none shortens a path.
    """

    name: ClassVar[str] = "twin-dag"
    nodes: int = Field(28, ge=4, multiple_of=2)
    max_edges: int = Field(40, ge=2, multiple_of=2)
    min_depth: int = Field(3, ge=1)
    max_depth: int = Field(6, ge=1)

    @model_validator(mode="after")
    def _edges_fit(self) -> Self:
        half = self.nodes // 2
        if not self.nodes - 2 <= self.max_edges <= half * (half - 1):
            raise ValueError(f"max_edges must be from {self.nodes - 2} to {half * (half - 1)}")
        return self

    def size(self) -> Size:
        return Size(self.nodes, self.max_edges, self.max_depth)

    def components(self, count: int, rng: np.random.Generator) -> Ints:
        half, tree = self.nodes // 2, super().components(count, rng)
        level = distances(tree, np.zeros(count, np.int64), half)
        start, end = np.triu_indices(half, 1)  # edges that all point forward close no cycle
        is_new = tree[:, end - 1, 0] != start
        allowed = is_new & (level[:, start] + 1 >= level[:, end])
        order = np.where(allowed, rng.random(allowed.shape), np.inf).argsort(axis=1)
        chosen = order[:, : self.max_edges // 2 - (half - 1)]
        extra = np.stack([start[chosen], end[chosen]], axis=2)
        extra[~np.take_along_axis(allowed, chosen, axis=1)] = ABSENT
        return np.concatenate([tree, extra], axis=1)


class Dag(_MixedDepth):
    """Random DAGs of ProsQA's size, grown node by node from two sources, with no twin.

    The target is a leaf that only the root reaches, and the distractor one that only the other
    source reaches. The construction follows ProsQA's (Hao et al., arXiv 2412.06769).
    """

    name: ClassVar[str] = "dag"
    nodes: int = Field(28, ge=8, le=256)
    max_edges: int = Field(54, ge=4)
    min_depth: int = Field(3, ge=1)
    max_depth: int = Field(6, ge=1)
    depth_shares: tuple[NonNegativeFloat, ...] | None = None
    """How often each depth is drawn, from `min_depth` up. Left to themselves, few DAGs are deep."""

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        shares, depths = self.depth_shares, self.max_depth - self.min_depth + 1
        if shares is not None and (len(shares) != depths or not any(shares)):
            raise ValueError(f"depth_shares needs a share for each of the {depths} depths")
        return self

    def size(self) -> Size:
        return Size(self.nodes, self.max_edges, self.max_depth)

    def components(self, count: int, rng: np.random.Generator) -> Ints:
        raise TypeError("a DAG has no twin, so its tasks are drawn whole")

    def draw(self, count: int, rng: np.random.Generator, node_ids: int) -> Graphs:
        if self.depth_shares is not None:
            return self._in_shares(np.array(self.depth_shares), count, rng, node_ids)
        parts: list[Graphs] = []
        while sum(map(len, parts)) < count:
            parts.append(self._usable(min(2 * count + 500, 8000), rng, node_ids))
            if len(parts) == MOST_EMPTY_DRAWS and not any(map(len, parts)):
                raise InputError(f"hardly any DAG fits {self.settings()}: loosen its limits")
        return Graphs.join(parts)[:count]

    def _in_shares(
        self, shares: Floats, count: int, rng: np.random.Generator, node_ids: int
    ) -> Graphs:
        lacking, parts = rng.multinomial(count, shares / shares.sum()), []
        barren = 0
        while lacking.any():
            drawn, before = self._usable(min(8 * count + 500, 8000), rng, node_ids), lacking.sum()
            for index, wanted in enumerate(lacking):
                parts.append(drawn[np.flatnonzero(drawn.depth == self.min_depth + index)[:wanted]])
                lacking[index] -= len(parts[-1])
            barren = barren + 1 if lacking.sum() == before else 0
            if barren == MOST_BARREN_DRAWS:
                depth = self.min_depth + np.flatnonzero(lacking)[0]
                raise InputError(f"hardly any DAG of depth {depth} fits {self.settings()}")
        return Graphs.join(parts)[rng.permutation(count)]

    def _usable(self, count: int, rng: np.random.Generator, node_ids: int) -> Graphs:
        linked, sources = self._grow(count, rng)
        fits = linked.sum(axis=(1, 2)) <= self.max_edges
        linked, sources = linked[fits], sources[fits]
        graph, start, end = np.nonzero(linked)
        edges = np.full((len(linked), self.max_edges, 2), ABSENT)
        after = np.searchsorted(graph, graph, side="right") - np.arange(len(graph))
        edges[graph, -after] = np.stack([start, end], axis=1)

        root, leaf = np.zeros(len(edges), np.int64), ~linked.any(axis=2) & linked.any(axis=1)
        hops = distances(edges, root, self.nodes)
        targets = leaf & (sources == 1) & (hops >= self.min_depth) & (hops <= self.max_depth)
        distractors = leaf & (sources == 2)
        kept = targets.any(axis=1) & distractors.any(axis=1)
        target, distractor = pick(targets[kept], rng), pick(distractors[kept], rng)
        return Graphs.from_edges(edges[kept], root[kept], target, distractor, node_ids)

    def _grow(self, count: int, rng: np.random.Generator) -> tuple[Bools, Ints]:
        """[graph, from, to] links, and for each node a bit for each source that reaches it."""
        linked = np.zeros((count, self.nodes, self.nodes), bool)
        sources, level = np.zeros((2, count, self.nodes), np.int64)
        sources[:, :2] = 1, 2
        size = rng.integers(self.nodes * 2 // 3, self.nodes + 1, size=(count, 1))
        for node in range(2, self.nodes):
            # Most nodes keep clear of one source's side, or soon both would reach everything.
            avoided = rng.choice([1, 2, 0], p=[0.35, 0.35, 0.3], size=(count, 1))
            allowed = (sources[:, :node] & avoided == 0) & (node < size)
            # Deeper nodes are likelier parents, which makes the paths long.
            arrival = rng.exponential(size=(count, node)) / (1 + 1.5 * level[:, :node])
            rank = np.where(allowed, arrival, np.inf).argsort(axis=1).argsort(axis=1)
            parents = linked[:, :node, node] = allowed & (rank < rng.poisson(1.5, (count, 1)))
            sources[:, node] = np.bitwise_or.reduce(sources[:, :node] * parents, axis=1)
            level[:, node] = ((level[:, :node] + 1) * parents).max(axis=1)
        return linked, sources
