"""Intervals and medians across seeds: small pure functions over SciPy."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
from scipy import stats

ALPHA = 0.05
LEAST_SEEDS = 4
"""The fewest seeds for an interval.

Fewer may all miss one of the two levels at which this task's runs often end.
"""


def mean_by_seed(values: Iterable[tuple[int, float]]) -> dict[int, float]:
    """Each seed's mean value, since the configs that a row pools aren't independent."""
    seeds = defaultdict(list)
    for seed, value in values:
        seeds[seed].append(value)
    return {seed: fmean(each) for seed, each in sorted(seeds.items())}


def interval_of_mean(
    shares: Sequence[float], questions: int, *, is_shared: bool
) -> tuple[float, float] | None:
    """The interval for the mean of the seeds' `shares`, each of which is over `questions`.

    The spread of the seeds can't show the noise of questions that they share, so that is added.
    Otherwise the interval is only never narrower than all their questions together allow.
    """
    if not (across_seeds := interval_across_seeds(shares)):
        return None
    mean = float(np.mean(shares))
    if not is_shared:
        low, high = interval_across_tasks(mean, questions * len(shares))
        return min(low, across_seeds[0]), max(high, across_seeds[1])
    ends = zip(across_seeds, interval_across_tasks(mean, questions), strict=True)
    below, above = (math.hypot(one - mean, other - mean) for one, other in ends)
    return max(mean - below, 0.0), min(mean + above, 1.0)


def interval_across_seeds(values: Sequence[float], most: float = 1.0) -> tuple[float, float] | None:
    """Student's t interval for the mean, cut to 0 and `most`."""
    if len(values) < LEAST_SEEDS:
        return None
    error = float(np.std(values, ddof=1)) / math.sqrt(len(values))
    mean, reach = float(np.mean(values)), float(stats.t.ppf(1 - ALPHA / 2, len(values) - 1)) * error
    return max(mean - reach, 0.0), min(mean + reach, most)


def interval_across_tasks(share: float, tasks: int) -> tuple[float, float]:
    """Wilson's interval for a share of tasks."""
    hits = round(share * tasks)  # tested against itself, which spares a slow search for a p-value
    found = stats.binomtest(hits, tasks, hits / tasks).proportion_ci(1 - ALPHA, "wilson")
    return float(found.low), float(found.high)


def median_steps(solved: Sequence[int], unsolved: Sequence[int]) -> int | None:
    """The Kaplan-Meier median, with unsolved runs censored at their budgets, if it is reached."""
    if not solved:
        return None
    curve = stats.ecdf(stats.CensoredData(uncensored=solved, right=unsolved)).cdf
    reached = curve.quantiles[curve.probabilities >= 0.5 - 1e-9]
    return int(reached[0]) if len(reached) else None


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, which bound the chance of any false verdict among them."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted.tolist()
