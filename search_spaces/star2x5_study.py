"""The warm-up study of docs/studies/star2x5.md. Run it with `--no-early-stop`.

The comparisons and their test were fixed before it ran. Six seeds an arm give an exact unpaired
test a smallest p of 2/924, which passes Holm's correction for all seven comparisons.
"""

from star2x5 import exact_gate
from star2x5 import space as card_arms

from lyot_ray import Clock, Comparison, SearchSpace, Star

constant_rate = {"optimizer.decay_steps": None}  # a fast clock would start the decay sooner
ring_by_clock = {"curriculum": "ring", "loss": "ce", "staging": Clock(epochs_per_stage=2)}

space = SearchSpace(
    name="star2x5-study",
    base={**card_arms.base, "max_epochs": 20},  # 2,000 steps for every arm
    profiles=["laptop"],
    seeds=6,
    arms={
        **card_arms.arms,
        # Halfway from s2x5r-adaptive to s2x5r-coverage: the loss changes, and the gate doesn't.
        "s2x5r-uniform": {"curriculum": "ring", "loss": "uniform", "staging": exact_gate},
        # 200 steps a stage, and 25.
        "s2x5r-clock-slow": {**ring_by_clock, **constant_rate},
        "s2x5r-clock-fast": {
            **ring_by_clock,
            **constant_rate,
            "staging.epochs_per_stage": 1,
            "steps_per_epoch": 25,
            "max_epochs": 80,
        },
        # Following one branch of three scores 0.667.
        "s3x5rset-adaptive": {
            **card_arms.arms["s2x5rset-adaptive"],
            "task": Star(arms=3, length=5),
            "data.node_ids": 32,
            "warmup.length": 104,
        },
    },
    comparisons=[
        Comparison(a="s2x5r-adaptive", b="s2x5-matched", seeds=6),
        Comparison(a="s2x5rset-adaptive", b="s2x5rgate-adaptive", seeds=6),
        Comparison(a="s3x5rset-adaptive", b="s2x5rset-adaptive", seeds=6),
        Comparison(a="s2x5r-clock-slow", b="s2x5r-clock-fast", seeds=6),
        Comparison(a="s2x5r-coverage", b="s2x5r-adaptive", on="steps", seeds=6),
        Comparison(a="s2x5r-coverage", b="s2x5r-uniform", on="steps", seeds=6),
        Comparison(a="s2x5r-uniform", b="s2x5r-adaptive", on="steps", seeds=6),
    ],
)
