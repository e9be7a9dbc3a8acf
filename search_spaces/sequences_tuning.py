"""Chooses each method's rate and staging for `sequences`, on a seed that the study doesn't use."""

from ray import tune
from sequences import CLOCK, GATE, METHODS
from sequences import space as study

from lyot_ray import SearchSpace

grid = {
    "optimizer.matrix_lr": tune.grid_search([2e-3, 4e-3, 8e-3]),
    "staging": tune.grid_search([GATE, CLOCK]),
}
space = SearchSpace(
    base={**study.base, "task.length": 4, **grid},
    profiles=study.profiles,
    seeds=[100],
    arms=METHODS,
)
