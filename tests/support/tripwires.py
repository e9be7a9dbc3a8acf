"""A user's own variants, which let a test choose the moment and the kind of a fault."""

import os
import time
from pathlib import Path

import torch
from ray.tune.schedulers import FIFOScheduler

from lyot_ray import Loss, Metric, Staging, Thought


class Pausing(Staging):
    """A stage an epoch. The first worker to finish `after` epochs waits until it is released."""

    name = "pausing"
    after: int = 2

    def next_stage(self, history, last_stage):
        folder = Path(os.getenv("TRIPWIRES", "."))
        if "TRIPWIRES" in os.environ and len(history) == self.after:
            if not (folder / "held").exists():
                (draft := folder / f"held-{os.getpid()}").write_text(str(os.getpid()))
                draft.replace(folder / "held")
            while not (folder / "released").exists():
                time.sleep(0.05)
        return min(len(history), last_stage)


class Scripted(Staging):
    """A digit for each epoch's stage. After the last, it stays there."""

    name = "scripted"
    stages: str

    def first_stage(self, last_stage):
        return int(self.stages[0])

    def next_stage(self, history, last_stage):
        return int(self.stages[min(len(history), len(self.stages) - 1)])


class Raising(Staging):
    name = "raising"
    after: int = 1

    def next_stage(self, history, last_stage):
        if len(history) >= self.after:
            raise KeyError("a bug in one arm")
        return 1


class NotANumber(Loss):
    name = "not-a-number"

    def __call__(self, log_probs, label, valid):
        return log_probs[..., 0].log()


class Gate(torch.nn.Module):
    """With weights and a buffer of its own, a part of the GPT-2, and a closure over another."""

    def __init__(self, gpt2):
        super().__init__()
        self.gate, self.tokens = torch.nn.Linear(gpt2.config.n_embd, 1), gpt2.transformer.wte
        self.predict = lambda hidden: gpt2.lm_head(hidden).softmax(dim=-1)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, hidden):
        self.calls += self.training
        return hidden.lerp(self.predict(hidden) @ self.tokens.weight, self.gate(hidden).sigmoid())


class Gated(Thought):
    name = "gated"

    def build(self, gpt2):
        return Gate(gpt2)


def scaled(weight):
    """Each call makes another class of one name, with a default that isn't of its type."""

    class Scaled(Loss):
        name = "scaled"
        power: float = 1

        def __call__(self, log_probs, label, valid):
            return weight * (-log_probs.gather(-1, label[..., None])[..., 0]) ** self.power

    return Scaled()


class PrunesLongRuns(FIFOScheduler):
    def on_trial_result(self, tune_controller, trial, result):
        return self.STOP if result["max_epochs"] > 100 else self.CONTINUE


class Norm(Metric):
    name = "norm"

    def __call__(self, model):
        return model.thoughts(model.tasks(2).prompt).norm()
