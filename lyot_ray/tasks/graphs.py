"""Reachability tasks as whole arrays, one row a task."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lyot_ray.tasks.examples import ABSENT, Bools, Examples, Ints, MaxLengths, Written, pick
from lyot_ray.tasks.vocabulary import Vocabulary


def prompt_length(edges: int) -> int:
    return 3 * edges + 5


@dataclass(frozen=True)
class Graphs(Examples):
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

    @property
    def depth(self) -> Ints:
        """Hops from the root to the target."""
        return self.distance[np.arange(len(self)), self.target]

    @property
    def hops(self) -> Ints:
        return self.depth

    @property
    def answers(self) -> Ints:
        return self.target[:, None]

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.distance.shape[1])

    @property
    def graphs(self) -> Self:
        return self

    @property
    def max_lengths(self) -> MaxLengths:
        return MaxLengths(
            depth := int(self.depth.max()), depth, 1, int(self.prompt_lengths.max()), 1
        )

    @property
    def chance(self) -> float:
        return 0.5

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

    def prompts(self) -> tuple[Ints, Ints]:
        """`<eos> u v | ... | u v [Q] c1 c2 [R] root`"""
        vocabulary, (count, edges) = self.vocabulary, self.edges.shape[:2]
        tokens = np.empty((count, prompt_length(edges)), np.int64)
        tokens[:, 0:-5:3] = vocabulary["|"]
        tokens[:, 1:-5:3] = self.edges[..., 0]
        tokens[:, 2:-5:3] = self.edges[..., 1]
        tokens[:, -5] = vocabulary["[Q]"]
        tokens[:, -4:-2] = self.candidates
        tokens[:, -2] = vocabulary["[R]"]
        tokens[:, -1] = self.root
        padding = 3 * (self.edges[..., 0] == ABSENT).sum(axis=1)
        tokens[np.arange(tokens.shape[1]) <= padding[:, None]] = vocabulary["<eos>"]
        return tokens, padding

    def frontier(self, hops: int) -> Bools:
        return np.asarray(self.distance == hops)

    def on_the_way(self, hops: int) -> Bools:
        return self.frontier(hops) & self.on_path

    def chain(self, length: int, rng: np.random.Generator) -> Written:
        """A shortest path to the target."""
        node, words = self.root, np.full((len(self), length), ABSENT)
        valid = np.zeros((*words.shape, len(self.vocabulary)), bool)
        for hop in range(length):
            row, edge = np.nonzero(self.edges[..., 0] == node[:, None])
            valid[row, hop, self.edges[row, edge, 1]] = True
            valid[:, hop, : self.distance.shape[1]] &= self.on_the_way(hop + 1)
            node = pick(valid[:, hop], rng)
            words[:, hop] = np.where(hop < self.depth, node, ABSENT)
        return Written(words, np.where(words == ABSENT, ABSENT, np.arange(length)), valid)

    def repeats(self, *also: Ints) -> Bools:
        """Another root or other candidates make another question about the same graph."""
        return super().repeats(self.root, self.target, self.distractor, *also)

    def is_stray(self, written: Ints) -> Bools:
        return np.asarray((written[:, :1] != self.candidates).all(axis=1))

    def guessing(self, allowed: Bools, frontier: Bools) -> tuple[float, float, float]:
        nodes, ring, valid = (each.sum(axis=1) for each in (self.nodes, frontier, allowed))
        # Where only the target is right, copying one of the two candidates scores.
        shown = (valid == 1) & allowed[np.arange(len(self)), self.target]
        guess, forward = shown / 2 + ~shown / nodes, shown + ~shown / ring.clip(min=valid)
        return float(guess.mean()), float((ring / nodes).mean()), float(forward.mean())

    def content(self) -> tuple[NDArray[Any], ...]:
        return self.edges, self.root, self.target, self.distractor, self.target_first

    def shapes(self) -> Ints:
        return np.sort(2 * self.distance + self.on_path)

    def regions(self, hops: int) -> dict[str, Bools]:
        return {
            "frontier": (ring := self.frontier(hops)),
            "target_arm": ring & self.on_path,
            "other_arms": ring & ~self.on_path,
            "earlier_rings": (self.distance >= 0) & (self.distance < hops),
            "twin": self.nodes & (self.distance < 0),
        }

    def table(self) -> dict[str, Sequence[Any]]:
        (tokens, padding), text = self.prompts(), self.vocabulary.text
        prompts = [text(row[skip:]) for row, skip in zip(tokens.tolist(), padding, strict=True)]
        answer, distractor = (each.astype(str).tolist() for each in (self.target, self.distractor))
        return {"prompt": prompts, "answer": answer, "distractor": distractor}

    def donors(self) -> dict[str, tuple[Self, Bools]]:
        """Each task's donors: its graph, with one branch of the root swapped with its twin's."""
        if (self.twin == ABSENT).all():
            return {}
        leads_there = distances(self.edges[..., ::-1], self.target, self.distance.shape[1]) >= 0
        branches = {"target": leads_there, "other": ~leads_there}
        children = {name: self.frontier(1) & each for name, each in branches.items()}
        return {
            name: (self.exchanged(c), np.asarray(c.any(axis=1))) for name, c in children.items()
        }

    def exchanged(self, children: Bools) -> Self:
        """The graphs with the root leading to the twins of `children`, and its twin to `children`.

        Only the edges change.
        """
        rows, (start, end) = np.arange(len(self))[:, None], np.moveaxis(self.edges, 2, 0)
        partner, (task, child) = np.full_like(self.twin, ABSENT), np.nonzero(children)
        partner[task, child], partner[task, self.twin[task, child]] = self.twin[task, child], child
        root, other = self.root[:, None], partner[rows, end]
        moves = ((start == root) | (start == self.twin[rows, root])) & (other != ABSENT)
        return replace(self, edges=np.stack([start, np.where(moves, other, end)], axis=2))

    def trimmed(self) -> Self:
        return replace(self, edges=self.edges[:, (self.edges[..., 0] != ABSENT).any(axis=0)])

    def reordered(self, rng: np.random.Generator) -> Self:
        """The tasks, with edges and candidates shown in a new order."""
        keys = rng.random(self.edges.shape[:2]) + (self.edges[..., 0] != ABSENT)
        edges = self.edges[np.arange(len(self))[:, None], keys.argsort(axis=1)]
        return replace(self, edges=edges, target_first=rng.random(len(self)) < 0.5)

    def renamed(self, rng: np.random.Generator, pool: int) -> Self:
        """The graphs, each under its own random permutation of the first `pool` ids."""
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
    """[task, node id]: hops from each task's nearest start. `is_start` has the same shape."""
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
