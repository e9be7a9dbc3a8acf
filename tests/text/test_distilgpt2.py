"""The real model, from a copy that was downloaded beforehand: `docs/code.md` has the commands."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, readmes_answer
from huggingface_hub import try_to_load_from_cache

import lyot_ray
from lyot_ray.config.resolve import resolve
from lyot_ray.methods.stages import StageMix
from lyot_ray.tasks.splits import Split
from lyot_ray.training.state import RunState

NAME = "distilbert/distilgpt2"
GSM8K = Path(os.getenv("GSM8K_VALID", ROOT / "data/gsm8k/valid.txt")).absolute()
METAS_LOSSES = [4.45469, 4.00204, 3.85564, 4.79262, 3.22783]
"""From Meta's own model and data code, at commit 27273cb, on the file's first four lines."""

CODIS_LOSSES = {
    "student": [5.68926, 5.34907, 6.31971, 5.63920],
    "teacher": [4.61129, 4.29882, 6.70803, 5.56452],
    "distillation": [0.15018, 0.13254, 0.14948, 0.16651],
}
AUTHORS_LOSSES = {
    "codi": CODIS_LOSSES,
    "sim-cot": CODIS_LOSSES | {"decoder": [7.32729, 6.26490, 8.43577, 8.03575]},
    "pccot": {
        "student": [5.42503, 4.74648, 5.27306, 5.24308],
        "teacher": [4.62562, 4.21576, 6.29728, 5.56159],
        "distillation": [0.20627, 0.19495, 0.21079, 0.21193],
    },
}
"""From the authors' own classes on those lines, one at a time, with no LoRA or projection."""
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

weights = try_to_load_from_cache(NAME, "model.safetensors")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not weights, reason=f"needs a copy of {NAME}")]
needs_gsm8k = pytest.mark.skipif(not GSM8K.is_file(), reason="needs GSM8k's valid.txt")


@needs_gsm8k
def test_the_profile_gives_metas_losses_and_its_export_the_same_answers():
    lines = GSM8K.read_text().splitlines(keepends=True)
    Path("train.txt").write_text("".join(lines[:4]))
    Path("valid.txt").write_text("".join(lines[4:6]))
    Path("test.txt").write_text("".join(lines[6:8]))
    settings = {
        "task": lyot_ray.Texts(train="train.txt", validation="valid.txt", test="test.txt"),
        "model": {"pretrained": NAME, "dropout": 0, "max_new_tokens": 8},
        **{"batch_size": 4, "staging.epochs_per_stage": 1, "max_epochs": 5},
    }
    row = lyot_ray.train(settings, profile="pretrained")
    losses = lyot_ray.load("metrics").query("metric == 'train/loss'").sort_values("epoch").value
    assert losses.tolist() == pytest.approx(METAS_LOSSES, abs=0.005)
    lyot_ray.load_model(row).export("out")
    stored = lyot_ray.load("predictions")
    assert list(map(readmes_answer("out"), stored.prompt)) == list(stored.prediction)


@needs_gsm8k
def test_the_bundled_spaces_plan(lyot):
    lines = GSM8K.read_text().splitlines(keepends=True)
    Path("data/gsm8k").mkdir(parents=True)
    for place, name in enumerate(["train", "valid", "test"]):
        Path(f"data/gsm8k/{name}.txt").write_text("".join(lines[place::3]))
    subprocess.run([sys.executable, ROOT / "search_spaces/word_problems.py"], check=True)
    for space, arms in {"gsm8k": 13 * 6, "word_problems": 5 * 5}.items():
        runs = lyot("tune", space, f"--set=model.pretrained={NAME}", "--dry-run", "--format=json")
        assert len(runs.json()) == arms


def few_lines():
    lines = GSM8K.read_text().splitlines(keepends=True)
    files = {"test": lines[:4], "validation": lines[4:6], "train": lines[6:10]}
    for name, own in files.items():
        Path(f"{name}.txt").write_text("".join(own))
    return lyot_ray.Texts(**{name: f"{name}.txt" for name in files})


@needs_gsm8k
@pytest.mark.parametrize("method", AUTHORS_LOSSES)
def test_each_term_is_the_authors(method):
    settings = {"task": few_lines(), "curriculum": {"name": method, "projects": False}}
    plain = {"model": {"pretrained": NAME, "dropout": 0, "lora": None}, "precision": "float32"}
    state = RunState.initial(config := resolve("pretrained", settings, plain))
    state.load_starting_weights(None)
    if method == "pccot":  # their softmax also has a padding token, as a fourth copy of `<<`
        state.model.backbone.head.register_forward_hook(
            lambda _, __, logits: torch.cat([logits, logits[..., -1:]], dim=-1)
        )
    tasks, rng = config.task.splits(config.vocabulary)[Split.TEST], np.random.default_rng(0)
    batch = config.method.collate(tasks, StageMix(0, 0, False), config.layout, rng)
    batch = batch.for_training(tasks, rng).to("cpu")
    with torch.no_grad():
        found = [state.objective()(batch[row : row + 1]) for row in range(4)]
    for term, expected in AUTHORS_LOSSES[method].items():
        assert [each[term].item() for each in found] == pytest.approx(expected, abs=0.001)


@needs_gsm8k
@pytest.mark.parametrize("name", ["openai-community/gpt2", SMOL])
def test_a_real_model_takes_steps_with_each_method(name):
    if not try_to_load_from_cache(name, "model.safetensors"):
        pytest.skip(f"needs a copy of {name}")
    base = {"task": few_lines(), "model.pretrained": name, "model.max_new_tokens": 4}
    base |= {"model.lora.r": 16, "precision": "float32", "batch_size": 2, "max_epochs": 1}
    rows = {}
    for method in ("codi", "pccot", "sim-cot", "colar", "grpo"):
        own = {"curriculum": method, "curriculum.thoughts": 2}
        if method == "grpo":
            own |= {"init.checkpoint": rows["colar"].checkpoint, "curriculum.group": 2}
        rows[method] = lyot_ray.train(base | own, profile="pretrained", arm=method)
        assert (rows[method].status, rows[method].steps) == ("exhausted", 2)
