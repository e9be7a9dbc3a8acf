"""An arm for each kind of run that this release could store."""

import torch

from lyot_ray import Loss, Metric, SearchSpace, Thought

SCALE = 1.5


class Scaled(Loss):
    name = "released-scaled"

    def __call__(self, log_probs, label, valid):
        return -SCALE * log_probs.gather(-1, label[..., None])[..., 0]


class Squashed(Thought):
    name = "released-squashed"

    def build(self, gpt2):
        width = gpt2.config.hidden_size
        return torch.nn.Sequential(torch.nn.Linear(width, width), torch.nn.Tanh())


class Size(Metric):
    name = "released-size"
    tasks: int = 5

    def __call__(self, model):
        return model.thoughts(model.tasks(self.tasks).prompt).norm()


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
ARMS = {
    "paused": {},
    "fork": {"fork": "held/paused/0@2", "loss": "uniform"},
    "child": {"init.checkpoint": "held/fork/0@3"},
    "own": {"loss": Scaled(), "thought": Squashed(), "metrics": [Size()]},
    "llama": {"model.architecture": "llama"},
    "files": {"task": {"name": "files", "train": "tasks.txt"}},
}
space = SearchSpace(name="held", base=BASE, arms=ARMS, profiles=["scratch"])
