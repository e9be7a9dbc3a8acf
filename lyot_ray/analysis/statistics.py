"""Intervals and tests across seeds: small pure functions over SciPy."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
from scipy import stats

ALPHA = 0.05
MOST_PERMUTATIONS = 50_000


def mean_by_seed(values: Iterable[tuple[int, float]]) -> dict[int, float]:
    """Where configs are pooled, a seed is their mean, since they aren't independent."""
    seeds = defaultdict(list)
    for seed, value in values:
        seeds[seed].append(value)
    return {seed: fmean(each) for seed, each in sorted(seeds.items())}


def interval_of_mean(shares: Sequence[float], tasks: int) -> tuple[float, float]:
    """Across the seeds' shares, but never narrower than all their tasks together allow."""
    low, high = interval_across_tasks(float(np.mean(shares)), tasks)
    lower, higher = interval_across_seeds(shares) if len(shares) > 1 else (low, high)
    return min(low, lower), max(high, higher)


def interval_across_seeds(values: Sequence[float], most: float = 1.0) -> tuple[float, float]:
    """Student's t interval for the mean of two or more values, cut to 0 and `most`."""
    error = float(np.std(values, ddof=1)) / math.sqrt(len(values))
    mean, reach = float(np.mean(values)), float(stats.t.ppf(1 - ALPHA / 2, len(values) - 1)) * error
    return max(mean - reach, 0.0), min(mean + reach, most)


def interval_across_tasks(share: float, tasks: int) -> tuple[float, float]:
    """Wilson's interval for a share of tasks."""
    hits = round(share * tasks)  # tested against itself, which spares a slow search for a p-value
    found = stats.binomtest(hits, tasks, hits / tasks).proportion_ci(1 - ALPHA, "wilson")
    return float(found.low), float(found.high)


def median_steps(solved: Sequence[int], unsolved: Sequence[int]) -> int | None:
    """The Kaplan-Meier median, with unsolved runs censored where they stopped, if it is reached."""
    if not solved:
        return None
    curve = stats.ecdf(stats.CensoredData(uncensored=solved, right=unsolved)).cdf
    reached = curve.quantiles[curve.probabilities >= 0.5 - 1e-9]
    return int(reached[0]) if len(reached) else None


def permutation_p(a: Sequence[float], b: Sequence[float], *, paired: bool) -> float:
    """Two-sided, for the difference in means. Exact, up to `MOST_PERMUTATIONS` orders."""
    if min(len(a), len(b)) < 2:
        return 1.0
    result = stats.permutation_test(
        (a, b),
        lambda x, y, axis: np.abs(x.mean(axis=axis) - y.mean(axis=axis)).round(12),
        permutation_type="samples" if paired else "independent",
        alternative="greater",
        vectorized=True,
        n_resamples=MOST_PERMUTATIONS,
        rng=0,
    )
    return float(result.pvalue)


def smallest_p(a: int, b: int, *, paired: bool) -> float:
    """What `permutation_p` gives for that many seeds when the arms don't overlap at all."""
    if min(a, b) < 2:
        return 1.0
    return 2 / 2**a if paired else (1 + (a == b)) / math.comb(a + b, a)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, which bound the chance of any false verdict among them."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted.tolist()
