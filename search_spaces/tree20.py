"""The arms of ATC's author (arXiv 2609.19717), on his tree20 task. It needs a GPU.

Each arm has taken a few steps, and none has been run to an end.
docs/studies/graph-methods.md has the published figures.
"""

from lyot_ray import Clock, Revisit, SearchSpace, Threshold, UniformTree


def gated(staging):
    return {"staging": staging, "gate_rows": "lower"}


atc_gate = gated(Threshold(metric="acc", threshold=0.9, patience=5))
frontier_gate = gated(Threshold(metric="set_acc", threshold=0.9))
strict_gate = gated(Revisit(metric="acc", threshold=0.98))

space = SearchSpace(
    base={
        "task": UniformTree(nodes=40, min_depth=3, max_depth=16),
        "data": {"node_ids": 40, "train_graphs": 100_000, "test_graphs": 5000},
        "model.n_positions": 1024,
        "optimizer.lr": 3e-5,
        "uniform_prob": 0.1,
        "curriculum.budget": "depth",  # as he has it, though that tells the model the depth
        "gate_rows": "all",
        "reset_optimizer": "never",
        "max_epochs": 800,
        # The best published figure is 0.998, so no run may end at 0.99, or early.
        "solved_at": 1,
        "stall": None,
    },
    profiles=["card"],
    scheduler="fifo",
    arms={
        "atc": {"curriculum": "atc", **atc_gate},
        "atc-most": {"curriculum": {"name": "atc", "budget": "most"}, **atc_gate},
        "coconut-gated": {**frontier_gate, "max_epochs": 300},
        "coconut-clock": {
            "staging": Clock(epochs_per_stage=25),
            "optimizer.lr": 1e-4,
            "max_epochs": 600,
        },
        "text-chain": {"curriculum": "text", "staging": "none", "max_epochs": 300},
        "no-thoughts": {"max_latent_stage": 0, "staging": "none", "max_epochs": 300},
        "no-curriculum": {"curriculum": "atc", "staging": "none"},
        "harder-data": {"curriculum": {"name": "atc", "budget": "none"}, **strict_gate},
    },
)
