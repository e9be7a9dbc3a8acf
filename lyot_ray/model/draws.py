"""Random draws that belong to a row, and so are the same in any batch, part or worker."""

import copy
from collections import Counter
from typing import Self

import numpy as np

from lyot_ray.tasks.examples import Floats, Ints

NORMAL, UNIFORM, TOKENS, FORK = range(4)


class Draws:
    """Each call takes a new stream for each row. A longer draw begins as a shorter one would."""

    def __init__(self, seeds: Ints) -> None:
        self._keys: list[tuple[int, ...]] = [(seed,) for seed in seeds.tolist()]
        self._calls: Counter[int] = Counter()

    def take(self, kind: int, shape: tuple[int, ...]) -> Floats:
        """[row, *shape]: standard normal values, or else uniform ones from 0 to 1."""
        self._calls[kind] += 1
        generators = (np.random.default_rng([*key, kind, self._calls[kind]]) for key in self._keys)
        if kind == NORMAL:
            return np.stack([each.standard_normal(shape) for each in generators])
        return np.stack([each.random(shape) for each in generators])

    def fork(self, copies: int) -> Self:
        self._calls[FORK] += 1
        fork, call = copy.copy(self), self._calls[FORK]
        fork._keys = [(*key, FORK, call, n) for key in self._keys for n in range(copies)]
        fork._calls = Counter()
        return fork
