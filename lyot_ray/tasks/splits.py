"""Training, validation and test examples, which a hash keeps apart."""

from abc import ABC, abstractmethod
from enum import IntEnum, StrEnum

import numpy as np

from lyot_ray.tasks.examples import Bools, Examples

BUCKETS = 16
"""An example's hash picks its bucket. Validation and test own one each, and training the rest."""


class Split(IntEnum):
    VALIDATION = 0
    TEST = 1
    TRAIN = 2

    def holds(self, tasks: Examples) -> Bools:
        bucket = tasks.fingerprints() % np.uint64(BUCKETS)
        return np.asarray(np.minimum(bucket, Split.TRAIN) == self)

    def owns(self, fingerprint: int) -> bool:
        return min(fingerprint % BUCKETS, Split.TRAIN) == self

    @property
    def share(self) -> float:
        return (BUCKETS - 2 if self is Split.TRAIN else 1) / BUCKETS


class LeftOut(StrEnum):
    """Why a held-out question isn't scored. The value names the metric that counts those."""

    TRAINED = "left_out"
    REPEATED = "repeats"
    TESTED = "in_test"


class Sampler(ABC):
    """Draws one task's examples."""

    @abstractmethod
    def distinct(self, split: Split, count: int, rng: np.random.Generator) -> Examples:
        """`count` examples of a split, no two of them alike."""

    @abstractmethod
    def fresh(self, count: int, rng: np.random.Generator) -> Examples:
        """Training examples, drawn independently."""

    def renamed(self, tasks: Examples, rng: np.random.Generator) -> Examples:
        """The tasks under new node ids, if they have any."""
        return tasks

    def is_for_training(self, tasks: Examples) -> Bools:
        return Split.TRAIN.holds(tasks)

    def chance_to_draw(self, tasks: Examples) -> float:
        """An upper bound on the share of draws that give one of `tasks`."""
        return 1.0
