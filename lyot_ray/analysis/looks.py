"""When a comparison is tested, and how strictly, so that adding seeds makes no false verdicts."""

from collections.abc import Collection

from lyot_ray.analysis.permutations import smallest_p
from lyot_ray.analysis.statistics import ALPHA

LOOKS = (4, 5, 6, 8, 10, 16, 20, 32)
"""The numbers of seeds at which a comparison is tested."""

LONE_LEVELS = dict(
    zip(LOOKS, (ALPHA, 0.016, 0.007, 0.004, 0.003, 0.003, 0.003, 0.003), strict=True)
)
"""The level of each look, for one unpaired comparison.

At four seeds only a p of 0.029 can pass. The levels add up to more than `ALPHA`, as the looks share
their first seeds: `lyot bench --part verdicts` gives the true rate.
"""

MOST_FOR_A_FIRST_LOOK = 0.65
"""The largest share of a comparison's level that its first look may take."""


FOR_THE_QUESTIONS = 0.6
"""The share of a comparison's level at which every look tests the questions' noise."""


def questions_level(comparisons: int) -> float:
    """The level at which the questions' noise is tested.

    More seeds bring no new draw of a file's questions, so the looks needn't divide it.
    """
    return FOR_THE_QUESTIONS * ALPHA / comparisons


def first_seeds(known: Collection[int], count: int) -> list[int]:
    """The seeds of a look: the known ones in their order, and then the next numbers."""
    after = max(known) + 1
    return [*sorted(known), *range(after, after + count)][:count]


def look_levels(comparisons: int, *, paired: bool) -> dict[int, float]:
    """The p that decides one of so many comparisons, by the seeds of each look that can.

    Each comparison gets an even share of `ALPHA`, and divides that among its looks.
    """
    if comparisons == 1 and not paired:
        return LONE_LEVELS
    levels: dict[int, float] = {}
    left = ALPHA / comparisons
    for index, seeds in enumerate(LOOKS):
        least, share = smallest_p(seeds, paired=paired), left / (len(LOOKS) - index)
        if least <= share:
            levels[seeds], left = share, left - share
        elif not levels and least <= MOST_FOR_A_FIRST_LOOK * left:
            # No p lies between the least and twice that, so the look costs only the least.
            levels[seeds], left = min(1.99 * least, left), left - least
    return levels or {LOOKS[-1]: left}
