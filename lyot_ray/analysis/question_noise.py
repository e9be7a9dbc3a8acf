"""The noise that seeds can't show: a lucky draw of the questions that they all answer.

If two seeds are scored on the same questions, their differences between the arms covary. The
spread of the seeds leaves out just that covariance, so a test adds it in quadrature. The
Multi-Bootstrap of Sellam and others (arXiv 2106.16163) has the same aim.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from lyot_ray.analysis.permutations import PermutationTest
from lyot_ray.tasks.examples import Floats

UNSEEN_DISAGREEMENTS = 2
"""Disagreements credited to the arms, one each.

So arms which agree on a few questions aren't taken to agree on all.
"""
HARDLY, MOSTLY = 0.01, 0.5
"""Shares of their questions that two seeds may have in common."""


class Answers(NamedTuple):
    """One arm's answers, as [seed, question].

    A seed's `weights` add up to 1, and are 0 where not asked.
    """

    weights: Floats
    correct: Floats

    @property
    def residuals(self) -> Floats:
        accuracies = (self.weights * self.correct).sum(axis=1, keepdims=True)
        return np.asarray(self.weights * (self.correct - accuracies))


@dataclass(frozen=True)
class QuestionNoise:
    covariance: float
    """The covariance of two seeds' differences between the arms."""
    questions: float
    """How many distinct questions stand behind the difference, in effect."""
    overlap: float
    """The share of a seed's questions that another seed is asked too."""

    @classmethod
    def of(cls, a: Answers, b: Answers) -> Self:
        weights = (a.weights + b.weights) / 2
        questions = 1 / float(np.square(weights.mean(axis=0)).sum())
        covariance = _mean_product(a.residuals - b.residuals) * questions / max(questions - 1, 1)
        overlap = _mean_product(weights) / np.square(weights).sum(axis=1).mean()
        return cls(max(covariance, 0.0), questions, float(overlap))

    @classmethod
    def at_most(cls, a: float, b: float, questions: int) -> Self:
        """The most noise that two accuracies on shared questions allow, with no stored answers."""
        disagreement = min(a + b, 2 - a - b)
        return cls((disagreement - (a - b) ** 2) / max(questions - 1, 1), questions, 1.0)

    def reach(self, level: float) -> float:
        """How far this noise alone moves a difference, in all but a share `level` of the draws."""
        return -float(special.stdtrit(self._freedom, min(level, 1) / 2)) * self._error

    def level_of(self, reach: float) -> float:
        return 2 * float(special.stdtr(self._freedom, -reach / self._error))

    @property
    def _error(self) -> float:
        return math.sqrt(max(self.covariance, 0) + UNSEEN_DISAGREEMENTS / self.questions**2)

    @property
    def _freedom(self) -> float:
        return max(self.questions - 1, 1)


@dataclass(frozen=True)
class WidenedTest:
    """The test across `seeds`, with the questions' noise added to each side of its interval.

    The questions are tested at `scale` times the seeds' level. If the seeds hardly share any, their
    spread shows that noise already, so it only sets the interval's least width.
    """

    seeds: PermutationTest
    difference: float
    noise: QuestionNoise
    scale: float = 1.0

    @cached_property
    def p(self) -> float:
        """The least level at which the interval leaves out 0."""
        if self.noise.overlap < HARDLY:
            by_questions = self.noise.level_of(abs(self.difference)) / self.scale
            return min(max(self.seeds.p, by_questions), 1.0)
        sign = 1 if self.difference > 0 else -1
        bounds = np.sort(self.seeds.lows if sign > 0 else -self.seeds.highs)
        gap, count = abs(self.difference), len(bounds)

        def questions_level(rank: int) -> float:
            """The level at which question noise fits in what the seeds' reach leaves of the gap."""
            if rank >= count or bounds[rank] <= 0:
                return math.inf
            spare = max(gap**2 - (gap - bounds[rank]) ** 2, 0.0)
            return self.noise.level_of(math.sqrt(spare)) / self.scale

        # With the rank, the seeds' level rises and the questions' falls, so find where they meet.
        rank = bisect_left(range(count), True, key=lambda n: n / count >= questions_level(n))
        return min(rank / count, questions_level(rank - 1) if rank else 1.0, 1.0)

    def interval(self, level: float) -> tuple[float, float] | None:
        if not (across_seeds := self.seeds.interval(level)):
            return None
        reach = self.noise.reach(level * self.scale)
        if self.noise.overlap < HARDLY:
            low, high = across_seeds
            return min(low, self.difference - reach), max(high, self.difference + reach)
        below, above = (math.hypot(end - self.difference, reach) for end in across_seeds)
        return max(self.difference - below, -1.0), min(self.difference + above, 1.0)

    def needs_more_questions(self, level: float) -> bool:
        """Whether the questions' noise covers any difference that more seeds could give."""
        across_seeds = self.seeds.interval(level)
        if not across_seeds or self.noise.overlap < MOSTLY:
            return False
        return max(map(abs, across_seeds)) < self.noise.reach(level * self.scale)


def _mean_product(rows: Floats) -> float:
    """The mean of the dot products of all pairs of different rows."""
    pairs = len(rows) * (len(rows) - 1)
    return float(np.square(rows.sum(axis=0)).sum() - np.square(rows).sum()) / max(pairs, 1)
