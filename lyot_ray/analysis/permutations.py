"""The permutation test of a difference in means, and the interval that agrees with it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, product
from typing import Self

import numpy as np

from lyot_ray.tasks.examples import Floats

MOST_PERMUTATIONS = 50_000
"""The test is exact up to this many permutations, and draws this many beyond."""


@dataclass(frozen=True)
class PermutationTest:
    """A two-sided test, on as many values of a as of b. SciPy has the test, but no interval.

    A permutation swaps some of a's values with some of b's. Take the gap between the swapped ones,
    and the gap between the rest. If the true difference lies between those two, and only then, the
    permutation is at least as extreme as what was seen.
    """

    lows: Floats
    highs: Floats

    @classmethod
    def of(cls, a: Sequence[float], b: Sequence[float], *, paired: bool) -> Self:
        (swaps, counts), signed = _swaps(len(a), paired), np.concatenate([a, np.negative(b)])
        swapped, is_trivial = swaps @ signed, counts % len(a) == 0
        gaps = (
            swapped / counts.clip(min=1),
            (signed.sum() - swapped) / (len(a) - counts).clip(min=1),
        )
        lows, highs = np.minimum(*gaps).round(9), np.maximum(*gaps).round(9)
        return cls(np.where(is_trivial, -np.inf, lows), np.where(is_trivial, np.inf, highs))

    @property
    def p(self) -> float:
        return float(((self.lows <= 0) & (self.highs >= 0)).mean())

    def interval(self, level: float) -> tuple[float, float] | None:
        """The range of differences whose p is over `level`, or None if none can be ruled out."""
        rank = int(level * len(self.lows) + 1e-9)
        low, high = np.sort(self.lows)[rank], np.sort(self.highs)[-1 - rank]
        return (float(low) + 0.0, float(high) + 0.0) if math.isfinite(low) else None  # no -0.0


def smallest_p(seeds: int, *, paired: bool) -> float:
    """The p of two arms that don't overlap at all."""
    return min(max(2 / _count(max(seeds, 0), paired), 1 / MOST_PERMUTATIONS), 1)


def _count(seeds: int, paired: bool) -> int:
    return 1 << seeds if paired else math.comb(2 * seeds, seeds)


@cache
def _swaps(seeds: int, paired: bool) -> tuple[Floats, Floats]:
    """Which values change sides, as [permutation, a's and then b's], and how many of a's do."""
    rng, is_exact = np.random.default_rng(0), _count(seeds, paired) <= MOST_PERMUTATIONS
    in_a = np.arange(2 * seeds) < seeds
    if paired:
        every = product((0, 1), repeat=seeds)
        flips = list(every) if is_exact else rng.integers(2, size=(MOST_PERMUTATIONS, seeds))
        swaps = np.tile(flips, 2)
    elif is_exact:
        swaps = np.eye(2 * seeds)[list(combinations(range(2 * seeds), seeds))].sum(axis=1) != in_a
    else:
        swaps = rng.permuted(np.tile(in_a, (MOST_PERMUTATIONS, 1)), axis=1) != in_a
    swaps[0] = 0  # what was seen is always among them
    return swaps.astype(float), swaps[:, :seeds].sum(axis=1)
