"""One path of ten edges: as large as star2x5, but with no branch, so ring and path agree."""

from lyot_ray import Chain, Clock, Revisit, SearchSpace, Threshold

gate = Threshold(metric="acc", threshold=0.9)

space = SearchSpace(
    base={"task": Chain(length=10), "curriculum": "path", "loss": "ce"},
    profiles=["card", "laptop"],
    arms={
        "chain10-revisit": {"staging": Revisit(metric="acc", threshold=0.9)},
        "chain10-threshold": {"staging": gate},
        "chain10-clock": {"staging": Clock()},
    },
)
