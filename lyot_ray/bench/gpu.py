"""`make test-gpu`: all that a first GPU should tell us, within ten minutes and without Ray.

Each part runs in a process of its own, with a share of the time, and the report is written after
each. So one that hangs or crashes costs nothing but itself.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lyot_ray import provenance

PRECISIONS = ("float32", "tf32", "bf16")
TESTS_WEIGHT, EAGER_WEIGHT, COMPILED_WEIGHT, TRAINING_WEIGHT = 4.0, 1.0, 1.5, 1.5
"""A part may take its weight's share of the time that is left, so later ones get what it spares."""
ENDING_SECONDS = 20.0
"""Kept back from training, for its last epoch, checkpoint and test."""

ON_A_CPU = {
    "model.n_embd": 32,
    "batch_size": 8,
    "steps_per_epoch": 20,
    "data": {"train_graphs": 160, "validation_graphs": 50, "test_graphs": 50},
}
"""`--device cpu` checks this command, on a model that is too small to say anything."""


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="make test-gpu", description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--minutes", type=float, default=9.0)
    parser.add_argument("--out", type=Path, default=Path("gpu-report.json"))
    options = parser.parse_args(arguments)
    deadline, device = time.monotonic() + 60 * options.minutes, options.device
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        parser.error(f"torch {torch.__version__} finds no GPU; --device cpu checks this command")
    report: dict[str, Any] = {
        "hardware": torch.cuda.get_device_name() if device == "cuda" else provenance.processor(),
        "code_version": provenance.code_version(),
        "library_versions": json.loads(provenance.library_versions()),
        "changed_settings": ON_A_CPU if device == "cpu" else {},
        "parts": {},
    }
    options.out.write_text(json.dumps(report, indent=2))
    for name, found in _parts(device, deadline):
        report["parts"][name] = found
        options.out.write_text(json.dumps(report, indent=2))
        print(
            f"{name}: {', '.join(f'{k} {v}' for k, v in found.items() if k != 'output')}",
            flush=True,
        )
    print(f"The figures are in {options.out}.")
    return int(any(found["status"] == "failed" for found in report["parts"].values()))


def _parts(device: str, deadline: float) -> Iterator[tuple[str, dict[str, Any]]]:
    tests = provenance.PACKAGE.parent / "tests" / "gpu"
    parts = [("tests", ["-m", "pytest", "-q", f"--confcutdir={tests}", str(tests)], TESTS_WEIGHT)]
    for compile, weight in ((False, EAGER_WEIGHT), (True, COMPILED_WEIGHT)):
        for precision in PRECISIONS:
            settings = {"precision": precision, "hardware.compile": compile}
            name = precision + ", compiled" * compile
            parts.append((name, _call("time_a_step", device, settings), weight))
    for index, (name, call, weight) in enumerate(parts):
        share = weight / (TRAINING_WEIGHT + sum(later for *_, later in parts[index:]))
        seconds = share * (deadline - time.monotonic())
        yield name, _child(call, seconds, device, needs_an_end=name == "tests")
    left = deadline - time.monotonic()
    call = _call("train_the_card", device, time.time() + left - ENDING_SECONDS)
    yield "training", _child(call, left + 2 * ENDING_SECONDS, device, needs_an_end=True)


def _call(function: str, *arguments: Any) -> list[str]:
    code = f"import json; from lyot_ray.bench.gpu import {function}\n"
    return ["-c", f"{code}print(json.dumps({function}(*{arguments!r})))"]


def _child(
    arguments: list[str], seconds: float, device: str, *, needs_an_end: bool = False
) -> dict[str, Any]:
    """A benchmark that runs out of time is a finding, and not a failure."""
    try:
        child = subprocess.run(
            [sys.executable, *arguments],
            cwd=provenance.PACKAGE.parent,
            env={**os.environ, "GPU_TEST_DEVICE": device},
            capture_output=True,
            text=True,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        return {"status": "failed" if needs_an_end else "too slow", "limit_seconds": round(seconds)}
    last_line = child.stdout.strip().rpartition("\n")[2]
    if child.returncode:
        return {"status": "failed", "output": (child.stdout + child.stderr)[-20_000:]}
    return {"status": "ok"} | (
        json.loads(last_line) if "-c" in arguments else {"result": last_line}
    )


def time_a_step(device: str, settings: dict[str, Any]) -> dict[str, float]:
    """The card's step at its last stage, beside transformers' own in the same precision."""
    from lyot_ray.bench import measure
    from lyot_ray.bench.contenders import BASELINE, TUNED, Step
    from lyot_ray.config.resolve import resolve

    warnings.filterwarnings("error", "compiling failed")  # or we would time the eager step
    config = resolve("card", ON_A_CPU if device == "cpu" else {}, settings)
    steps = {name: Step.of(name, config, device).run for name in (TUNED, BASELINE)}
    first_step = measure.seconds(steps[TUNED])
    measure.interleaved(steps, repeats=3)  # CUDA graphs are recorded over the first few
    times = measure.interleaved(steps, repeats=5, turns=10)
    speedup = times[BASELINE].over(times[TUNED])
    return _rounded(
        first_step_seconds=first_step,
        step_ms=1000 * times[TUNED].median,
        baseline_ms=1000 * times[BASELINE].median,
        speedup=speedup.median,
        speedup_low=min(speedup.values),
        speedup_high=max(speedup.values),
    )


def train_the_card(device: str, until: float) -> dict[str, float]:
    """The card's best arm, which is the profile's default."""
    import torch

    from lyot_ray.bench.timed_run import train_for
    from lyot_ray.config.resolve import resolve

    config = resolve("card", ON_A_CPU if device == "cpu" else {})
    run = train_for(until - time.time(), config, device)
    last = run.state.history[-1]
    return _rounded(
        epochs=last.epoch,
        steps=last.step,
        stage=last.stage,
        loss=last.scores["train/loss"].value,
        eval_acc=last.scores["eval/acc"].value,
        test_acc=run.test_acc,
        seconds_per_epoch=run.seconds / last.epoch,
        checkpoint_share=run.checkpoint_share,
        table_share=run.table_share,
        peak_gpu_mb=torch.cuda.max_memory_allocated() / 1e6 if device == "cuda" else 0,
    )


def _rounded(**figures: float) -> dict[str, float]:
    return {name: round(value, 3) for name, value in figures.items()}


if __name__ == "__main__":
    sys.exit(main())
