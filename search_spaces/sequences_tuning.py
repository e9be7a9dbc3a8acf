"""Chooses each method's rate and staging for `sequences`, on a seed that the study doesn't use."""

from ray import tune
from sequences import CLOCK, GATE, METHODS
from sequences import space as study

from lyot_ray import SearchSpace

arms = {
    method if "staging" in own else f"{method}-{name}": {"staging": staging, **own}
    for method, own in METHODS.items()
    for name, staging in (("gate", GATE), ("clock", CLOCK))
}
rates = tune.grid_search([2e-3, 4e-3, 8e-3])
space = SearchSpace(
    base={**study.base, "task.length": 4, "optimizer.matrix_lr": rates},
    profiles=study.profiles,
    seeds=[100],
    arms=arms,
)
