"""Does a model that is given more thoughts solve deeper trees than it trained on?

`looped` takes longer than the other arms together. Once they have trained, score them with
`lyot eval 'depth/*/*' --set task.max_depth=10 --thoughts 10`.
"""

from lyot_ray import Clock, SearchSpace, Tree

LATCH = {"curriculum": {"name": "latch", "budget": "most"}}
# Its gated MLP has three matrices, so this width gives it as many weights as GPT-2's blocks.
LLAMA = {"model.architecture": "llama", "model.options": {"intermediate_size": 176}}

space = SearchSpace(
    base={
        # Deeper trees will have as many nodes, so all their ids and positions are trained.
        "task": Tree(nodes=24, min_depth=2, max_depth=5),
        "warmup.length": 96,  # and this trains the positions of the later thoughts
        "loss": "uniform",
        "staging": Clock(epochs_per_stage=2),
        "gate_rows": "deeper",
        # All arms train for the same steps, however soon they solve the shallow trees.
        "max_epochs": 30,
        "solved_at": None,
        "stall": None,
    },
    profiles=["laptop"],  # the budget and the clock count on the warm-up
    seeds=3,
    arms={
        "latch": LATCH,
        "ball": {"curriculum": {"name": "ball", "budget": "most"}},
        "ring": {"curriculum.budget": "depth"},  # a thought for each hop, which tells it the depth
        "looped": {**LATCH, "model.looped": True},
        "llama": {**LATCH, **LLAMA},
    },
)
