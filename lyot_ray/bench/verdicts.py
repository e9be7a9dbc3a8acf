"""How often verdicts are false, and how often they find a true gap, in simulated studies."""

from collections.abc import Callable, Mapping

import numpy as np

from lyot_ray.analysis.permutations import PermutationTest
from lyot_ray.tasks.examples import Floats

Draw = Callable[[np.random.Generator, int], Floats]

SCORES: dict[str, Draw] = {
    "normal": lambda rng, n: rng.normal(size=n),
    "two-peaked": lambda rng, n: rng.normal(rng.choice([0.75, 1.0], n), 0.015).clip(max=1).round(3),
    "censored steps": lambda rng, n: rng.lognormal(8.5, 0.5, n).round(-2).clip(max=6000),
}


def simulate(
    levels: Mapping[int, float],
    draw: Draw,
    studies: int,
    *,
    gap: float = 0.0,
    comparisons: int = 1,
    paired: bool = False,
) -> tuple[float, float]:
    """The share of studies with any verdict, and the mean seeds that a comparison takes.

    One arm stands against each of the others, and has `gap` added to its scores.
    """
    rng, decided, seeds = np.random.default_rng(0), 0, 0
    for _ in range(studies):
        first, *others = (draw(rng, max(levels)) for _ in range(comparisons + 1))
        looks = [_deciding_look(first + gap, other, levels, paired) for other in others]
        decided += any(looks)
        seeds += sum(look or max(levels) for look in looks)
    return decided / studies, seeds / studies / comparisons


def _deciding_look(a: Floats, b: Floats, levels: Mapping[int, float], paired: bool) -> int | None:
    tests = ((n, PermutationTest.of([*a[:n]], [*b[:n]], paired=paired)) for n in levels)
    return next((seeds for seeds, test in tests if test.p <= levels[seeds]), None)
