"""Twin random trees of 20 nodes and mixed depth."""

from lyot_ray import SearchSpace, Threshold, Tree

gate = Threshold(metric="coverage", threshold=0.8)

space = SearchSpace(
    base={
        "task": Tree(nodes=20, min_depth=2, max_depth=4),
        "curriculum.budget": "depth",
        "gate_rows": "all",
        "max_epochs": 20,
    },
    profiles=["laptop"],  # 20 epochs are too few without the warm-up
    arms={"tree-ring": {"loss": "uniform", "staging": gate}},
)
