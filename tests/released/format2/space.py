"""Two siblings that part after an epoch, and a thought with weights of its own."""

from lyot_ray import SearchSpace

BASE = {
    "task": {"name": "star", "arms": 2, "length": 2},
    "model.n_embd": 8,
    "model.n_positions": 40,
    "data.validation_graphs": 20,
    "data.test_graphs": 20,
    "staging": {"name": "clock", "epochs_per_stage": 1},
    "batch_size": 8,
    "steps_per_epoch": 3,
    "max_epochs": 3,
    "logging.wandb": "off",
}
ARMS = {"fast": {}, "slow": {"staging.epochs_per_stage": 2}, "projected": {"thought": "projected"}}
space = SearchSpace(base=BASE, arms=ARMS, profiles=["scratch"])
