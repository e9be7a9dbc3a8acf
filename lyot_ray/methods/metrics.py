"""A stage's three scores, and what guessing and a perfect model would get on them."""

from dataclasses import astuple, dataclass

import numpy as np

from lyot_ray.tasks.examples import Bools, Examples, Floats, Ints

METRICS = ("acc", "set_acc", "coverage")
COVERAGE_SHARE = 0.4
"""A ring is covered when each member has this share of an even split of the probability."""


@dataclass(frozen=True)
class Bounds:
    chance: float
    ceiling: float
    forward_ceiling: float = 1.0
    """The most that a model can score if it only searches forward from the root."""

    def mixed_with(self, other: "Bounds", share: float) -> "Bounds":
        pairs = zip(astuple(self), astuple(other), strict=True)
        return Bounds(*(own + share * (theirs - own) for own, theirs in pairs))


def label_metrics(probabilities: Floats, label: Ints, frontier: Bools) -> Bools:
    """[metric, row]: which rows pass each metric, given the probabilities at one position."""
    ring, top = np.zeros(probabilities.shape, bool), probabilities.argmax(axis=1)
    ring[:, : frontier.shape[1]] = frontier
    enough = probabilities >= COVERAGE_SHARE / ring.sum(axis=1, keepdims=True)
    return np.array([top == label, ring[np.arange(len(top)), top], (enough | ~ring).all(axis=1)])


def label_bounds(tasks: Examples, allowed: Bools, frontier: Bools) -> dict[str, Bounds]:
    """Each metric's bounds, where the label is drawn evenly from the `allowed` words."""
    guess, guess_of_any, forward = tasks.guessing(allowed, frontier)
    return {
        "acc": Bounds(guess, float((1 / allowed.sum(axis=1)).mean()), forward),
        # A perfect model of a curriculum gives no probability to words that it isn't taught.
        "set_acc": Bounds(guess_of_any, float((allowed & frontier).any(axis=1).mean())),
        "coverage": Bounds(0.0, float((allowed | ~frontier).all(axis=1).mean())),
    }
