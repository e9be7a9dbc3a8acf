"""Random DAGs of ProsQA's size. Score the result on the real file with `lyot predict`."""

from lyot_ray import Clock, Dag, SearchSpace

space = SearchSpace(
    base={
        "task": Dag(nodes=28, max_edges=54, min_depth=3, max_depth=6),
        "uniform_range": "row",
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
    # Few graphs are five or six hops deep, so a gate on those stages would read noise.
    arms={"dag-ring": {"loss": "uniform", "staging": Clock(epochs_per_stage=1)}},
)
