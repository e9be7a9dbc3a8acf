"""Random DAGs of ProsQA's size. Score the result on the real file with `lyot eval --tasks`."""

from lyot_ray import Clock, Dag, SearchSpace

space = SearchSpace(
    base={
        "task": Dag(nodes=28, max_edges=54, min_depth=3, max_depth=6),
        "loss": "uniform",
        # Few graphs are five or six hops deep, so a gate on those stages would read noise.
        "staging": Clock(epochs_per_stage=1),
        "gate_rows": "all",
        # 54 edges take 167 tokens, and the warm-up has to visit all of those positions.
        "model.n_positions": 176,
        "warmup.length": 176,
        "warmup.batch_size": 8,
        "optimizer.decay_steps": 3000,
        "steps_per_epoch": 200,
        "max_epochs": 22,
    },
    profiles=["laptop"],  # the budget and the clock count on the warm-up
    arms={
        # Six thoughts for every task, so nothing tells it the depth.
        "dag-ball": {
            "task.depth_shares": (40, 44, 14, 2),  # about as ProsQA's are
            "curriculum": {"name": "ball", "budget": "most"},
            "optimizer.decay_steps": 14_800,
            "max_epochs": 80,
            "solved_at": None,
            "stall": None,
        },
        "dag-ring": {"curriculum.budget": "depth"},
    },
)
