"""Do the thoughts matter? Coconut beside the usual controls, on a small star."""

from lyot_ray import Clock, SearchSpace, Star, Threshold

space = SearchSpace(
    base={"task": Star(arms=2, length=3), "max_epochs": 15, "stall": None},
    profiles=["laptop"],  # 15 epochs are too few without the warm-up
    scheduler="fifo",  # a control is only fair with the whole budget
    arms={
        "coconut": {"loss": "uniform", "staging": Clock()},
        "pause-tokens": {"loss": "uniform", "staging": Clock(), "curriculum": "pause"},
        "no-thoughts": {"max_latent_stage": 0, "staging": "none"},
        "no-curriculum": {"staging": "none"},
        "text-chain": {"curriculum": "text", "staging": "none"},
        "answer-only": {
            "curriculum": "answer-only",
            "staging": Threshold(threshold=0.9),
        },
    },
)
