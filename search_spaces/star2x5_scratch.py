"""Why do the card's arms end where they do? Its arms and their controls, from random weights.

The comparisons and their test were fixed before it ran. Five seeds an arm give an exact unpaired
test a smallest p of 2/252, which passes Holm's correction for six comparisons and no more.
"""

from ray import tune
from star2x5 import exact_gate
from star2x5 import space as card_arms

from lyot_ray import Clock, Comparison, SearchSpace


def clock(epochs_per_stage):
    # The slowest pace reaches the last stage in epoch 71, and all paces get one budget.
    staging = Clock(epochs_per_stage=epochs_per_stage)
    return {"curriculum": "ring", "loss": "ce", "staging": staging, "max_epochs": 75}


def coverage(loss, threshold):
    return {**card_arms.arms["s2x5r-coverage"], "loss": loss, "staging.threshold": threshold}


space = SearchSpace(
    name="star2x5-scratch",
    base={**card_arms.base, "stall": None},
    profiles=["scratch"],
    scheduler="fifo",  # no run is pruned
    seeds=5,
    arms={
        **card_arms.arms,
        # Under `ce`, the lookup forms after 8 to 11 epochs. The card's clock takes 5 a stage.
        "s2x5r-clock": clock(5),
        "s2x5r-clock-fast": clock(2),
        "s2x5r-clock-slow": clock(14),
        # With s2x5r-adaptive, these cross two losses with two gates.
        "s2x5r-uniform": {"curriculum": "ring", "loss": "uniform", "staging": exact_gate},
        "s2x5r-ce-coverage": coverage("ce", 0.6),
        "s2x5r-uniform-coverage": coverage("uniform", 0.6),
        "s2x5r-ce": coverage("ce", tune.grid_search([0.2, 0.4, 0.8])),
    },
    comparisons=[
        Comparison(a="s2x5r-clock-slow", b="s2x5r-clock", test="unpaired"),
        Comparison(a="s2x5r-ce-coverage", b="s2x5r-adaptive", test="unpaired"),
        Comparison(a="s2x5r-uniform-coverage", b="s2x5r-uniform", test="unpaired"),
        Comparison(a="s2x5r-uniform", b="s2x5r-adaptive", test="unpaired"),
        Comparison(a="s2x5r-uniform-coverage", b="s2x5r-ce-coverage", on="steps", test="unpaired"),
        Comparison(a="s2x5r-adaptive", b="s2x5-matched", test="unpaired"),
    ],
)
