"""The study behind docs/studies/star2x5.md: why do the card's arms end where they do?

Its arms, budgets and comparisons were committed before it ran. Five seeds an arm give an exact
unpaired test a smallest p of 2/252, which passes Holm's correction for six comparisons and no more.
"""

from star2x5 import exact_gate
from star2x5 import space as card

from lyot_ray import Clock, Comparison, Revisit, SearchSpace


def short(arm):
    """For arms that no comparison names, and that star2x5-scratch-unpruned shows flat by then."""
    return {**card.arms[arm], "max_epochs": 35}


def clock(epochs):
    """All paces get the budget in which the slowest has five epochs at the last stage."""
    return {**card.arms["s2x5r-clock"], "staging": Clock(epochs_per_stage=epochs), "max_epochs": 65}


def ring(loss, gate):
    return {"curriculum": "ring", "loss": loss, "staging": gate}


def coverage_gate(threshold):
    """The card's own staging rule, so that only what the gate asks for changes."""
    return Revisit(metric="coverage", threshold=threshold)


space = SearchSpace(
    name="star2x5-scratch",
    base={**card.base, "max_epochs": 60, "stall": None},
    scheduler="fifo",  # with no stall rule either, no run is stopped early
    profiles=["scratch"],
    seeds=5,
    arms={
        # The card's six.
        "s2x5r-adaptive": card.arms["s2x5r-adaptive"],
        "s2x5rset-adaptive": short("s2x5rset-adaptive"),
        "s2x5rgate-adaptive": card.arms["s2x5rgate-adaptive"],
        "s2x5r-clock": clock(5),
        "s2x5-clock": short("s2x5-clock"),
        "s2x5-adaptive": short("s2x5-adaptive"),
        # The lookup took 8 to 11 epochs to form on the seeds that chose the recipe.
        "s2x5r-clock2": clock(2),
        "s2x5r-clock12": clock(12),
        # With s2x5r-adaptive, these cross two losses with two gates.
        "s2x5r-cover60": ring("ce", coverage_gate(0.6)),
        "s2x5r-uniform": ring("uniform", exact_gate),
        "s2x5r-uniform-cover60": ring("uniform", coverage_gate(0.6)),
        # Looser gates.
        "s2x5r-cover30": ring("ce", coverage_gate(0.3)),
        "s2x5r-cover10": ring("ce", coverage_gate(0.1)),
        # Path, at the gate of the card's best arm.
        "s2x5-matched": card.arms["s2x5-matched"],
    },
    comparisons=[
        Comparison(a="s2x5r-clock12", b="s2x5r-clock", seeds=5),
        Comparison(a="s2x5r-cover60", b="s2x5r-adaptive", seeds=5),
        Comparison(a="s2x5r-uniform-cover60", b="s2x5r-uniform", on="steps", seeds=5),
        Comparison(a="s2x5r-uniform", b="s2x5r-adaptive", seeds=5),
        Comparison(a="s2x5r-uniform-cover60", b="s2x5r-cover60", on="steps", seeds=5),
        Comparison(a="s2x5r-adaptive", b="s2x5-matched", seeds=5),
    ],
)
