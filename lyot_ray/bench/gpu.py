"""`make test-gpu`: all that a first GPU should tell us, within ten minutes and without Ray.

Each part runs in a process of its own, with a share of the time, and the report is written after
each. So one that hangs or crashes costs nothing but itself.
"""

import argparse
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lyot_ray import provenance

PRECISIONS = ("float32", "tf32", "bf16")
METHODS = ("replace", "codi", "pccot", "sim-cot", "colar")
SHARING_RUNS, SHARING_SECONDS = 4, 4.0
TESTS_WEIGHT, SHARED_WEIGHT, COMPILED_WEIGHT, TRAINING_WEIGHT = 11.0, 1.5, 2.0, 1.5
TEXT_WEIGHT = 2.0
"""A part may take its weight's share of the time that is left, so later ones get what it spares."""
ENDING_SECONDS = 20.0
"""Kept back from training, for its last epoch, checkpoint and test."""

ON_A_CPU = {
    "model.n_embd": 32,
    "batch_size": 8,
    "steps_per_epoch": 20,
    "max_epochs": 2,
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
    pytest = ["-m", "pytest", "-v", f"--confcutdir={tests}", str(tests), "-k"]
    parts = [("tests", [*pytest, "not compile"], TESTS_WEIGHT)]
    parts += [(name, _call("time_a_step", device, {"precision": name}), 1.0) for name in PRECISIONS]
    parts.append(("cuda graph", _call("time_a_step", device, {"hardware.cuda_graph": True}), 1.0))
    parts += [
        (f"text, {name}", _call("time_a_step_on_text", device, name), TEXT_WEIGHT)
        for name in METHODS
    ]
    parts.append(("shared", _call("share_a_gpu", device), SHARED_WEIGHT))
    parts.append(("tests, compiled", [*pytest, "compile"], COMPILED_WEIGHT))
    for name in PRECISIONS:
        call = _call("time_a_step", device, {"precision": name, "hardware.compile": True})
        parts.append((f"{name}, compiled", call, COMPILED_WEIGHT))
    for index, (name, call, weight) in enumerate(parts):
        share = weight / (TRAINING_WEIGHT + sum(later for *_, later in parts[index:]))
        seconds = share * (deadline - time.monotonic())
        yield name, run_part(call, seconds, device, needs_an_end=name == "tests")
    left = deadline - time.monotonic()
    call = _call("train_the_card", device, time.time() + left - ENDING_SECONDS)
    yield "training", run_part(call, left + 2 * ENDING_SECONDS, device, needs_an_end=True)


def _call(function: str, *arguments: Any) -> list[str]:
    code = f"import json; from lyot_ray.bench.gpu import {function}\n"
    return ["-c", f"{code}print(json.dumps({function}(*{arguments!r})))"]


def run_part(
    arguments: list[str], seconds: float, device: str, *, needs_an_end: bool = False
) -> dict[str, Any]:
    """A benchmark or a compile that runs out of time is a finding, and not a failure."""
    # A compiler that is killed leaves half a library in its cache, and later compiles fail on it.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        child = subprocess.Popen(
            [sys.executable, "-u", *arguments],
            cwd=provenance.PACKAGE.parent,
            env={**os.environ, "GPU_TEST_DEVICE": device, "TORCHINDUCTOR_CACHE_DIR": cache},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
        )
        found: dict[str, Any] = {"status": "failed"}
        try:
            child.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            found = {
                "status": "failed" if needs_an_end else "too slow",
                "limit_seconds": round(seconds),
            }
        finally:
            with suppress(ProcessLookupError):  # its own children would hold on to the GPU
                os.killpg(child.pid, signal.SIGKILL)
        out, err = child.communicate()
    if child.returncode:
        return found | {"output": (out + err)[-20_000:]}
    last_line = out.strip().rpartition("\n")[2]
    result = json.loads(last_line) if "-c" in arguments else {"result": last_line.strip("= ")}
    return {"status": "ok"} | result


def time_a_step(device: str, settings: dict[str, Any]) -> dict[str, float]:
    """The card's step at its last stage, beside transformers' own in the same precision."""
    from lyot_ray.bench import measure
    from lyot_ray.bench.contenders import BASELINE, EAGER, TUNED, Step
    from lyot_ray.config.resolve import resolve

    warnings.filterwarnings("error", "compiling failed")  # or we would time the eager step
    config = resolve("card", ON_A_CPU if device == "cpu" else {}, settings)
    steps = {name: Step.of(name, config, device).run for name in (TUNED, EAGER, BASELINE)}
    first_step = measure.seconds(steps[TUNED])
    measure.interleaved(steps, repeats=3)  # CUDA graphs are recorded over the first few
    times = measure.interleaved(steps, repeats=5, turns=10)
    speedup = times[BASELINE].over(times[TUNED])
    return _rounded(
        first_step_seconds=first_step,
        step_ms=1000 * times[TUNED].median,
        eager_ms=1000 * times[EAGER].median,
        baseline_ms=1000 * times[BASELINE].median,
        speedup=speedup.median,
        speedup_low=min(speedup.values),
        speedup_high=max(speedup.values),
    )


def time_a_step_on_text(device: str, method: str) -> dict[str, float]:
    """A step of the method's recipe on a model of GPT-2's size, which needs no download."""
    import torch

    from lyot_ray.bench import measure
    from lyot_ray.bench.contenders import BASELINE, TUNED
    from lyot_ray.bench.made_up import made_up_settings
    from lyot_ray.bench.text import WHOLE, TextRace, first_lines
    from lyot_ray.config.resolve import resolve
    from lyot_ray.tasks.splits import Split
    from lyot_ray.training.capture import can_capture
    from lyot_ray.training.data import RunData
    from lyot_ray.training.step import Stepper

    with tempfile.TemporaryDirectory() as folder:
        settings = made_up_settings(Path(folder), is_small=device == "cpu")
        config = resolve("pretrained", settings, {"curriculum": method})
        race = TextRace(config, RunData(config).split(Split.TRAIN), device)
        steps = race.steps()
        if device == "cuda" and can_capture(config):
            batch = first_lines(config, race.tasks).to(device)
            replayed = Stepper(race.state.objective(), race.state, capture=True)
            steps["replayed"] = lambda: replayed(batch)
        measure.interleaved(steps, repeats=3)  # CUDA graphs are recorded over the first few
        times = measure.interleaved(steps, repeats=5)
    names = {TUNED: "gradients", WHOLE: "step", BASELINE: "baseline", "replayed": "replayed"}
    return _rounded(
        **{f"{names[name]}_ms": 1000 * times[name].median for name in names if name in times},
        peak_gpu_mb=torch.cuda.max_memory_allocated() / 1e6 if device == "cuda" else 0,
    )


def share_a_gpu(device: str) -> dict[str, float]:
    """What `gpu_share=0.25` gains: the steps of four processes at once, against those of one."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(SHARING_RUNS) as pool:
        barrier = manager.Barrier(SHARING_RUNS)
        rates = pool.starmap(_step_rates, [(device, barrier)] * SHARING_RUNS, chunksize=1)
    alone, together = map(sum, zip(*rates, strict=True))
    return _rounded(steps_a_second=alone, of_four_runs=together, gain=together / alone)


def _step_rates(device: str, barrier: threading.Barrier) -> tuple[float, float]:
    """A process's steps a second: alone, if it is the one that goes first, and beside others."""
    from lyot_ray.bench import measure
    from lyot_ray.bench.contenders import TUNED, Step
    from lyot_ray.config.resolve import resolve

    def rate() -> float:
        steps, started = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < SHARING_SECONDS:
            measure.seconds(step)
            steps += 1
        return steps / elapsed

    (step := Step.of(TUNED, resolve("card", ON_A_CPU if device == "cpu" else {}), device).run)()
    alone = rate() if barrier.wait() == 0 else 0.0
    barrier.wait()
    return alone, rate()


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
