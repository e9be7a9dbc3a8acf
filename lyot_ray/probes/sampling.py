"""Several samples of each question, and the scores of them together."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import isfinite
from numbers import Integral, Real
from statistics import fmean

import numpy as np

from lyot_ray.errors import InputError
from lyot_ray.tasks.examples import Bools, Floats

MOST_SAMPLES, LOWEST_TEMPERATURE = 4096, 0.001


@dataclass(frozen=True)
class Sampling:
    """The temperature is for tokens. A method that draws thoughts does so for each sample."""

    samples: int = 1
    temperature: float = 0.0

    def __post_init__(self) -> None:
        samples, temperature = self.samples, self.temperature
        is_whole = isinstance(samples, Integral) and not isinstance(samples, bool)
        if not is_whole or not 1 <= samples <= MOST_SAMPLES:
            raise InputError(f"samples must be from 1 to {MOST_SAMPLES:,}, not {samples!r}")
        is_a_number = isinstance(temperature, Real) and isfinite(temperature)
        if not is_a_number or (temperature and temperature < LOWEST_TEMPERATURE):
            raise InputError(
                f"the temperature must be 0, or from {LOWEST_TEMPERATURE} up, not {temperature!r}"
            )


GREEDY = Sampling()


def pass_at(is_right: Bools) -> Floats:
    """[question, k - 1]: the chance that k of a question's samples hold a right one.

    This is the unbiased estimator of Chen and others (arXiv 2107.03374).
    """
    samples, wrong = is_right.shape[1], (~is_right).sum(axis=1, keepdims=True)
    drawn = np.arange(samples)
    return np.asarray(1 - ((wrong - drawn).clip(min=0) / (samples - drawn)).cumprod(axis=1))


def majority(votes: Sequence[Hashable | None], is_right: Bools) -> Floats:
    """[question]: whether the commonest answer is right. A tie scores as a fair draw would."""
    scores, samples = np.zeros(len(is_right)), is_right.shape[1]
    for question, marks in enumerate(is_right):
        own = list(votes[question * samples : (question + 1) * samples])
        if counts := Counter(vote for vote in own if vote is not None):
            most = max(counts.values())
            scores[question] = fmean(marks[own.index(v)] for v in counts if counts[v] == most)
    return scores
