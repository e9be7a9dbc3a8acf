"""Gives each arm of `word_problems` the same two rates, on a seed that the study doesn't use."""

from ray import tune
from word_problems import space as study

from lyot_ray import SearchSpace

rates = tune.grid_search([7e-4, 2e-3])
space = SearchSpace(
    name="word-problems-tuning",
    base=study.base,
    profiles=study.profiles,
    seeds=[100],
    arms={arm: {**own, "optimizer.lr": rates} for arm, own in study.arms.items()},
)
