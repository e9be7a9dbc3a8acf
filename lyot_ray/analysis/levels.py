"""Accuracies that are easy to misread, since a model can sit at them without doing the task."""

import math

from lyot_ray.analysis.groups import Group
from lyot_ray.config.trend import NEAR_CEILING

CEILING = 1.0
STANDARD_ERRORS = 2.5


def one_arm_level(group: Group) -> float | None:
    """A model that follows one branch of a star finds the target on it, or else guesses."""
    arms = group.settings.get("task.arms") if group.settings.get("task") == "star" else None
    return 0.5 + 0.5 / arms if arms and arms > 1 else None


def level_warning(group: Group) -> str | None:
    """What the group's accuracy sits at, within the noise of one run's graphs."""
    accuracy, chance = group.accuracy, group.chance
    if accuracy is None:
        return None
    deviation = math.sqrt(chance * (1 - chance)) if chance else 0.5
    noise = min(STANDARD_ERRORS * deviation / math.sqrt(max(group.scored[0].tasks, 1)), 0.08)

    def all_near(level: float) -> bool:
        return all(abs(value - level) <= 1.5 * noise for value in group.by_seed.values())

    if accuracy >= NEAR_CEILING:
        return "At the ceiling of 1, where accuracy can't rank arms"
    if chance and all_near(chance):
        return f"At chance, {round(chance, 2):g}"
    if (
        chance
        and accuracy < chance
        and min(reading.no_candidate for reading in group.scored) > noise
    ):
        return "Below chance, as the model often gives no possible answer"
    holds_several = any(trace.one_arm < 0.5 for _, trace in group.traced)
    if (level := one_arm_level(group)) and all_near(level) and not holds_several:
        return f"At {level:.3g}, which following a single branch of the star scores"
    return None
