"""Draws a family's graphs under shuffled ids, so that no two splits share one."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lyot_ray.errors import InputError
from lyot_ray.settings import is_ours
from lyot_ray.tasks.examples import ABSENT, Examples
from lyot_ray.tasks.graphs import Graphs
from lyot_ray.tasks.splits import Sampler, Split

if TYPE_CHECKING:
    from lyot_ray.tasks.families import Family

MOST_DRAWN_AT_ONCE = 20_000
BARREN_ROUNDS = 3


@dataclass(frozen=True)
class GraphSampler(Sampler):
    family: "Family"
    node_ids: int
    pool: int
    """Tasks use the node ids below this number."""

    def distinct(self, split: Split, count: int, rng: np.random.Generator) -> Graphs:
        """`count` tasks of a split, each on a graph of its own."""
        if not is_ours(type(self.family)):
            self._check_repeatable()
        tasks = self.family.draw(1, rng, self.node_ids)[:0]
        barren = 0
        while len(tasks) < count:
            before = len(tasks)
            tasks = Graphs.join([tasks, self._candidates(split, count, rng)])
            tasks = tasks[np.sort(np.unique(tasks.fingerprints(), return_index=True)[1])]
            barren = barren + 1 if len(tasks) == before else 0
            if barren == BARREN_ROUNDS:
                raise InputError(
                    f"the {self.family.name} family is too small: its {split.name.lower()} split "
                    f"needs {count:,} graphs, and only {len(tasks):,} were found"
                )
        return tasks[:count].reordered(rng)

    def fresh(self, count: int, rng: np.random.Generator) -> Graphs:
        """Training tasks, drawn independently."""
        return self.renamed(self.family.draw(count, rng, self.node_ids), rng)

    def renamed(self, tasks: Examples, rng: np.random.Generator) -> Graphs:
        """The graphs under new ids, drawn again until each falls in the training split."""
        parts = []
        while len(tasks):
            tasks = tasks.graphs.renamed(rng, self.pool)
            kept = self.is_for_training(tasks)
            parts.append(tasks[kept])
            tasks = tasks[~kept]
        return Graphs.join(parts)

    def chance_to_draw(self, tasks: Examples) -> float:
        """An upper bound on the share of draws that give one of `tasks`.

        It is small, since a draw shuffles the ids.
        """
        total, graphs = 0.0, tasks.graphs[tasks.graphs.edges.max(axis=(1, 2)) < self.pool]
        for edges, distance in zip(graphs.edges.tolist(), graphs.distance.tolist(), strict=True):
            leaving, entering = (Counter(each) for each in zip(*edges, strict=True))
            nodes = (leaving.keys() | entering.keys()) - {ABSENT}
            alike = Counter((distance[node], leaving[node], entering[node]) for node in nodes)
            total += math.prod(map(math.factorial, alike.values())) / math.perm(
                self.pool, len(nodes)
            )
        return total

    def _check_repeatable(self) -> None:
        draws = (self.family.draw(8, np.random.default_rng(0), self.node_ids) for _ in range(10))
        if len({tasks.edges.tobytes() for tasks in draws}) > 1:
            raise InputError(
                f"{type(self.family).__name__} gave other graphs for the same `rng`, so no run "
                "could be repeated: draw with that `rng`, and not with np.random or a counter"
            )

    def _candidates(self, split: Split, count: int, rng: np.random.Generator) -> Graphs:
        drawn = min(int(1.2 * count / split.share) + 1000, MOST_DRAWN_AT_ONCE)
        tasks = self.family.draw(drawn, rng, self.node_ids).renamed(rng, self.pool)
        return tasks[split.holds(tasks)]
