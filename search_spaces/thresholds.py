"""How strict must a gate be? Ring with `ce`, over each gate metric and its thresholds."""

from ray import tune

from lyot_ray import SearchSpace, Star


def gate(metric, *thresholds):
    return {"staging.metric": metric, "staging.threshold": tune.grid_search(list(thresholds))}


space = SearchSpace(
    base={"task": Star(arms=2, length=5), "curriculum": "ring", "loss": "ce", "staging": "revisit"},
    arms={
        "acc": gate("acc", 0.3, 0.45),  # the card's best has 0.45, and the ceiling is 0.5
        "set_acc": gate("set_acc", 0.9, 0.99),  # the card's has 0.9
        "coverage": gate("coverage", 0.2, 0.4, 0.6),
    },
)
