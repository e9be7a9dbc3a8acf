"""The real model, from a copy that was downloaded beforehand: `docs/code.md` has the commands."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, readmes_answer
from huggingface_hub import try_to_load_from_cache

import lyot_ray

NAME = "distilbert/distilgpt2"
GSM8K = Path(os.getenv("GSM8K_VALID", ROOT / "data/gsm8k/valid.txt")).absolute()
METAS_LOSSES = [4.45469, 4.00204, 3.85564, 4.79262, 3.22783]
"""From Meta's own model and data code, at commit 27273cb, on the file's first four lines."""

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
    for space, arms in {"gsm8k": 6, "word_problems": 3}.items():
        runs = lyot("tune", space, f"--set=model.pretrained={NAME}", "--dry-run", "--format=json")
        assert len(runs.json()) == arms
