"""Training, validation and test tasks that share no graph."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from lyot_ray.errors import InputError
from lyot_ray.settings import is_ours
from lyot_ray.tasks.families import Family
from lyot_ray.tasks.graphs import Bools, Tasks

BUCKETS = 16
"""A graph's hash picks its bucket. Validation and test own one each, and training the rest."""

MOST_DRAWN_AT_ONCE = 20_000
BARREN_ROUNDS = 3


class Split(IntEnum):
    VALIDATION = 0
    TEST = 1
    TRAIN = 2

    def holds(self, tasks: Tasks) -> Bools:
        bucket = tasks.fingerprints() % np.uint64(BUCKETS)
        return np.asarray(np.minimum(bucket, Split.TRAIN) == self)

    @property
    def share(self) -> float:
        return (BUCKETS - 2 if self is Split.TRAIN else 1) / BUCKETS


@dataclass(frozen=True)
class Sampler:
    family: Family
    node_ids: int
    pool: int
    """Tasks use the ids below this."""

    def distinct(self, split: Split, count: int, rng: np.random.Generator) -> Tasks:
        """`count` tasks of a split, each on a graph of its own."""
        if not is_ours(type(self.family)):
            self._check_repeatable()
        tasks = self.family.draw(1, rng, self.node_ids)[:0]
        barren = 0
        while len(tasks) < count:
            before = len(tasks)
            tasks = Tasks.join([tasks, self._candidates(split, count, rng)])
            tasks = tasks[np.sort(np.unique(tasks.fingerprints(), return_index=True)[1])]
            barren = barren + 1 if len(tasks) == before else 0
            if barren == BARREN_ROUNDS:
                raise InputError(
                    f"the {self.family.name} family is too small: its {split.name.lower()} split "
                    f"needs {count:,} graphs, and only {len(tasks):,} were found"
                )
        return tasks[:count].reordered(rng)

    def fresh(self, count: int, rng: np.random.Generator) -> Tasks:
        """Training tasks, drawn independently."""
        return self.renamed(self.family.draw(count, rng, self.node_ids), rng)

    def renamed(self, tasks: Tasks, rng: np.random.Generator) -> Tasks:
        """The graphs under new ids, drawn again until each falls in the training split."""
        parts = []
        while len(tasks):
            tasks = tasks.renamed(rng, self.pool)
            kept = self.is_for_training(tasks)
            parts.append(tasks[kept])
            tasks = tasks[~kept]
        return Tasks.join(parts)

    def is_for_training(self, tasks: Tasks) -> Bools:
        return Split.TRAIN.holds(tasks)

    def _check_repeatable(self) -> None:
        draws = (self.family.draw(8, np.random.default_rng(0), self.node_ids) for _ in range(10))
        if len({tasks.edges.tobytes() for tasks in draws}) > 1:
            raise InputError(
                f"{type(self.family).__name__} gave other graphs for the same `rng`, so no run "
                "could be repeated: draw with that `rng`, and not with np.random or a counter"
            )

    def _candidates(self, split: Split, count: int, rng: np.random.Generator) -> Tasks:
        drawn = min(int(1.2 * count / split.share) + 1000, MOST_DRAWN_AT_ONCE)
        tasks = self.family.draw(drawn, rng, self.node_ids).renamed(rng, self.pool)
        return tasks[split.holds(tasks)]
