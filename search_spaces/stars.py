"""Wider stars. A grid gives each its own row."""

from ray import tune

from lyot_ray import SearchSpace, Star, Threshold

gate = Threshold(metric="coverage", threshold=0.8)

space = SearchSpace(
    base={
        "task": Star(length=3),
        "task.arms": tune.grid_search([3, 4]),  # four branches take 26 ids, 81 positions
        "warmup.length": 84,
    },
    profiles=["laptop"],  # it sizes the warm-up, which only this profile has
    arms={"star-ring": {"loss": "uniform", "staging": gate}},
)
