"""A star of two branches of length five: two arms of ours, and the lyot-star2x5 card's six."""

from lyot_ray import Clock, Revisit, SearchSpace, Star, Threshold

exact_gate = Revisit(metric="acc", threshold=0.45)  # on a ring of two, acc can't pass 0.5
strict_gate = Revisit(metric="acc", threshold=0.9)
frontier_gate = Revisit(metric="set_acc", threshold=0.9)
coverage_gate = Threshold(metric="coverage", threshold=0.8)

space = SearchSpace(
    base={"task": Star(arms=2, length=5)},
    arms={
        # Advance only when the model holds the whole frontier.
        "s2x5r-coverage": {"curriculum": "ring", "loss": "uniform", "staging": coverage_gate},
        # The card's best arm, with only the curriculum changed.
        "s2x5-matched": {"curriculum": "path", "loss": "ce", "staging": exact_gate},
        # The card's.
        "s2x5r-adaptive": {"curriculum": "ring", "loss": "ce", "staging": exact_gate},
        "s2x5rset-adaptive": {"curriculum": "ring", "loss": "set", "staging": frontier_gate},
        "s2x5rgate-adaptive": {"curriculum": "ring", "loss": "ce", "staging": frontier_gate},
        "s2x5r-clock": {"curriculum": "ring", "loss": "ce", "staging": Clock()},
        "s2x5-clock": {"curriculum": "path", "loss": "ce", "staging": Clock()},
        "s2x5-adaptive": {"curriculum": "path", "loss": "ce", "staging": strict_gate},
    },
)
