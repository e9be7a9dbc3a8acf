"""How often verdicts are false, and how often they find a true gap, in simulated studies."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from lyot_ray.analysis.looks import look_levels, questions_level
from lyot_ray.analysis.permutations import PermutationTest
from lyot_ray.analysis.question_noise import Answers, QuestionNoise, WidenedTest
from lyot_ray.tasks.examples import Floats

Draw = Callable[[np.random.Generator, int], Floats]

SCORES: dict[str, Draw] = {
    "normal": lambda rng, n: rng.normal(size=n),
    "two-peaked": lambda rng, n: rng.normal(rng.choice([0.75, 1.0], n), 0.015).clip(max=1).round(3),
    "censored steps": lambda rng, n: rng.lognormal(8.5, 0.5, n).round(-2).clip(max=6000),
}


SHARED_FILES = [
    *((1319, alike, 0.0, 0.0) for alike in (1.0, 0.9, 0.5, 0.1, 0.0)),
    *((questions, 0.5, 0.05, 0.0) for questions in (1319, 200, 30, 8)),
    *((1319, alike, 0.02, gap) for alike in (0.9, 0.5) for gap in (0.125, 0.25)),
]
"""The questions, `alike`, `skill` and `gap` of each case. A gap of 0.125 is 0.05 of accuracy."""


class SharedFileRates(NamedTuple):
    """Shares of the studies, and the mean seeds that `--until-verdict` would train."""

    verdicts_by_seeds_alone: float
    verdicts: float
    needs_more_questions: float
    seeds: float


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


def simulate_shared_file(
    studies: int, questions: int, alike: float, *, gap: float = 0.0, skill: float = 0.0
) -> SharedFileRates:
    """Each study draws a test file, on which all the seeds of two arms are scored.

    A run is right where a normal variable is over 0. `alike` is the share of its variance that an
    arm's seeds have in common, `skill` the deviation of a seed's own mean, and `gap` a's lead.
    """
    rng, levels = np.random.default_rng(0), look_levels(1, paired=False)

    def arm(lead: float) -> Floats:
        own = rng.normal(size=(max(levels), questions)) * (1 - alike) ** 0.5
        common = rng.normal(size=questions) * alike**0.5
        return (common + own + rng.normal(lead, skill, (max(levels), 1)) > 0).astype(float)

    found = []
    for _ in range(studies):
        a, b = arm(gap), arm(0)
        by_seeds_alone = _deciding_look(a.mean(axis=1), b.mean(axis=1), levels, paired=False)
        found.append([bool(by_seeds_alone), *_widened_study(a, b, levels)])
    return SharedFileRates(*np.mean(found, axis=0).tolist())


def _widened_study(a: Floats, b: Floats, levels: Mapping[int, float]) -> tuple[bool, bool, int]:
    """Whether it has a verdict, whether it needs more questions, and its seeds."""
    is_out_of_questions, seeds_trained = False, max(levels)
    for seeds, level in levels.items():
        ours, theirs = a[:seeds].mean(axis=1), b[:seeds].mean(axis=1)
        weights = np.full((seeds, a.shape[1]), 1 / a.shape[1])
        noise = QuestionNoise.of(Answers(weights, a[:seeds]), Answers(weights, b[:seeds]))
        across_seeds = PermutationTest.of([*ours], [*theirs], paired=False)
        difference = float(ours.mean() - theirs.mean())
        test = WidenedTest(across_seeds, difference, noise, questions_level(1) / level)
        if across_seeds.p <= level and test.p <= level:
            return True, is_out_of_questions, min(seeds, seeds_trained)
        # A user may add seeds all the same, so the later looks still count.
        if not is_out_of_questions and test.needs_more_questions(level):
            is_out_of_questions, seeds_trained = True, seeds
    return False, is_out_of_questions, seeds_trained


def _deciding_look(a: Floats, b: Floats, levels: Mapping[int, float], paired: bool) -> int | None:
    tests = ((n, PermutationTest.of([*a[:n]], [*b[:n]], paired=paired)) for n in levels)
    return next((seeds for seeds, test in tests if test.p <= levels[seeds]), None)
