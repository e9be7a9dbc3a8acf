"""Chooses the rate of `grpo` for `sequences`, on the seed that tunes the other methods."""

from ray import tune
from sequences import GRPO
from sequences import space as study

from lyot_ray import SearchSpace

space = SearchSpace(
    base={**study.base, "task.length": 4},
    profiles=study.profiles,
    seeds=[100],
    arms={
        "colar-likelihood": study.arms["colar-likelihood"],
        "grpo": GRPO | {"optimizer.lr": tune.grid_search([3e-5, 1e-4, 3e-4])},
    },
)
