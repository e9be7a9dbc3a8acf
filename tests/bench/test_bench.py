"""The benchmark's plumbing, at a toy size. Its timings are never asserted."""

import json
import os
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, tiny

from lyot_ray.bench import measure
from lyot_ray.bench.contenders import BASELINE, FUSED, TUNED, Step
from lyot_ray.bench.gpu import run_part, time_a_step, time_a_step_on_text
from lyot_ray.bench.large_store import time_commands
from lyot_ray.bench.setup import Figure
from lyot_ray.training.process import callers_settings_kept


@pytest.mark.slow
def test_it_runs_without_ray_or_wandb():
    code = "import sys; sys.modules.update(ray=None, wandb=None)\n"
    code += "from lyot_ray.cli.app import main; main(sys.argv[1:])"
    toy = ("model.n_embd=16", "batch_size=2", "data.validation_graphs=10", "steps_per_epoch=2")
    options = ["--repeats=1", "--format=json", *(f"--set={setting}" for setting in toy)]
    result = subprocess.run([sys.executable, "-c", code, "bench", *options], capture_output=True)
    assert result.returncode == 0, result.stderr
    figures = json.loads(result.stdout)
    parts = {"card", "dropout", "laptop", "tasks", "backbones", "scoring", "scaling"}
    assert {f["part"] for f in figures} == parts
    assert all(figure["value"] > 0 for figure in figures)
    assert all(f["low"] <= f["value"] <= f["high"] for f in figures if "speed-up" in f["what"])


def test_a_ratio_and_its_range_come_from_whole_rounds():
    figure = Figure.of("speed-up", measure.Rounds([2, 9, 8]).over(measure.Rounds([1, 3, 2])), "x")
    assert (figure.low, figure.value, figure.high) == (2, 3, 4)


def test_the_contenders_take_the_same_step():
    config = tiny({"optimizer": "adamw", "optimizer.lr": 1e-6})
    moments = []
    for name in (TUNED, BASELINE, FUSED):
        step = Step.of(name, config)
        step.run()
        moments.append(step.state.optimizer.tensors())
    for other in moments[1:]:
        torch.testing.assert_close(other, moments[0], rtol=1e-3, atol=1e-7)


def test_peak_memory_counts_what_is_held_at_once():
    def work():
        for _ in range(3):
            torch.ones(1000).add(1).view(10, 100)

    assert measure.peak_bytes(work) == 8000


def test_the_generated_store_is_one_that_compare_reads():
    ((seconds, peak_bytes),) = time_commands(tiny(), 20, "compare")
    assert seconds > 0
    assert 10**7 < peak_bytes < 10**9


def test_a_gpus_benchmark_times_both_sides():
    with callers_settings_kept():
        found = time_a_step("cpu", {"precision": "tf32", "task.length": 2, "batch_size": 2})
    assert 0 < found["speedup_low"] <= found["speedup"] <= found["speedup_high"]


def test_a_gpus_benchmark_on_text_needs_no_download():
    with callers_settings_kept():
        found = time_a_step_on_text("cpu", "codi")
    assert min(found["gradients_ms"], found["step_ms"], found["baseline_ms"]) > 0


def test_a_part_that_runs_out_of_time_keeps_its_output_and_leaves_no_process():
    code = "import subprocess; print('so far'); subprocess.run(['sleep', '600'])"
    found = run_part(["-c", code], 1.0, "cpu")  # it would wait for a `sleep` that still ran
    assert found == {"status": "too slow", "limit_seconds": 1, "output": "so far\n"}


def test_a_part_leaves_nothing_in_the_users_cache_of_compiled_code(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    code = "import os; open(file := os.environ['TORCHINDUCTOR_CACHE_DIR'] + '/half.so', 'w')"
    found = run_part(["-c", f"{code}; print(file); exit(1)"], 60.0, "cpu")
    assert (written := found["output"].strip()).endswith("half.so")
    assert not os.path.exists(written)


@pytest.mark.slow
def test_make_test_gpu_runs_on_a_cpu_without_ray_or_wandb(tmp_path):
    absent = dict.fromkeys(["ray", "wandb", "typer", "duckdb", "boto3"])
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update({absent})")
    # With that long, no part is cut short on a busy machine.
    arguments = f"ARGS=--device cpu --minutes 60 --out {tmp_path / 'report.json'}"
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    made = subprocess.run(["make", "-C", ROOT, "test-gpu", arguments], env=environment)
    parts = json.loads((tmp_path / "report.json").read_text())["parts"]
    assert (made.returncode, len(parts)) == (0, 16), parts
    assert "passed" in parts["tests"]["result"]
    assert parts["shared"]["gain"] > 0
    assert parts["training"]["steps"] == 40
