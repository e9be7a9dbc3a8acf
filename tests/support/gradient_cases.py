"""A config for each method on each back end, and a few numbers that stand for its gradients."""

from pathlib import Path

import torch
from word_tasks import Ragged

import lyot_ray
from lyot_ray.config.resolve import resolve

INPUTS = Path(__file__).parents[1] / "released/format4/inputs"
SEEDED = {"batch_size": 6, "steps_per_epoch": 1}
GRAPHS = {
    "task": {"name": "twin-dag", "nodes": 8, "max_edges": 10, "min_depth": 1, "max_depth": 3},
    "model.n_embd": 16,
}
WORDS = {"task": Ragged(), "model.n_embd": 16}
TEXT = {
    "task": {"name": "texts", "train": str(INPUTS / "train.txt")},
    "model.pretrained": str(INPUTS / "model"),
    "uniform_prob": 0.5,
}
CODI = "codi-rows" if "Method" in lyot_ray.__all__ else "codi"
"""The release's `codi`, whose gradients these are."""
FORCED = {"name": "mixture", "teacher_forcing": True}

METHODS = {
    "ring": GRAPHS,
    "ring by depth": GRAPHS | {"curriculum.budget": "depth", "stage_mixing": "expected"},
    "ring on words": WORDS | {"loss": "uniform"},
    "path": GRAPHS | {"curriculum": "path", "c_thought": 2},
    "ball": GRAPHS | {"curriculum": "ball", "loss": "set"},
    "latch": GRAPHS | {"curriculum": "latch"},
    "pause": GRAPHS | {"curriculum": "pause"},
    "text": WORDS | {"curriculum": "text"},
    "answer-only": GRAPHS | {"curriculum": "answer-only"},
    "atc": GRAPHS | {"curriculum": "atc"},
    "atc truncated": GRAPHS | {"curriculum": "atc", "backprop_passes": 2},
    "replace": WORDS | {"curriculum": "replace", "c_thought": 2},
    "remove": WORDS | {"curriculum": "remove"},
    "codi": WORDS | {"curriculum": {"name": CODI, "thoughts": 2}},
    "projected": GRAPHS | {"thought": "projected"},
    "mixture": GRAPHS | {"thought": "mixture"},
    "teacher forcing": GRAPHS | {"thought": FORCED},
}
BACK_ENDS = {
    "narrow": {},
    "tuned": {"model.dropout": 0.1},
    "plain": {"model.architecture": "llama", "model.dropout": 0.1},
}
CASES = {
    f"{method}, {back_end}": ("scratch", own, model)
    for method, own in METHODS.items()
    for back_end, model in BACK_ENDS.items()
}
for back_end in ("narrow", "tuned"):
    for name, more in {"sampled": {}, "last stage only": {"uniform_prob": 0}}.items():
        truncated = GRAPHS | more | {"backprop_passes": 2}
        CASES[f"truncated {name}, {back_end}"] = "scratch", truncated, BACK_ENDS[back_end]
for name, task in {"graphs": GRAPHS, "words": WORDS}.items():
    CASES[f"looped on {name}"] = "scratch", task, {"model.looped": True, "model.dropout": 0.1}
for method in ("text", "replace", "remove", "pause", "codi"):
    CASES[f"{method}, packed"] = "pretrained", TEXT, {"curriculum": method.replace("codi", CODI)}


def config_of(case):
    profile, *layers = CASES[case]
    return resolve(profile, SEEDED, *layers)


def summary(loss, parameters):
    """The loss, and the product of each parameter's gradient with a fixed pattern, in order."""
    gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    products = [each.flatten() @ torch.arange(each.numel()).double().cos() for each in gradients]
    return [float(f"{each.item():.10g}") for each in (loss, *products)]
