"""The field's methods on one footing: the same graphs, initial weights, loss and budget."""

from lyot_ray import Clock, SearchSpace, Star, Threshold

# On this star the lookup forms within a stage's 500 steps. A gate could keep a control from [A].
by_clock = {"staging": Clock(epochs_per_stage=5)}
atc_gate = Threshold(metric="acc", threshold=0.9, patience=5)
# Its gated MLP has three matrices, so this width gives it as many weights as GPT-2's blocks.
LLAMA = {"model.architecture": "llama", "model.options": {"intermediate_size": 176}}

space = SearchSpace(
    base={"task": Star(arms=2, length=3), "loss": "uniform", "max_epochs": 30, "stall": None},
    profiles=["scratch"],
    scheduler="fifo",  # every method gets the whole budget
    seeds=3,
    arms={
        "coconut": by_clock,
        "projected": {**by_clock, "thought": "projected"},
        "mixture": {**by_clock, "thought": "mixture"},
        "atc": {"curriculum": "atc", "staging": atc_gate, "uniform_prob": 0.1},
        "looped": {**by_clock, "model.looped": True},
        "llama": {**by_clock, **LLAMA},
        "pause-tokens": {**by_clock, "curriculum": "pause"},
        "text-chain": {"curriculum": "text", "staging": "none"},
    },
)
