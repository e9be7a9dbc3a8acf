"""`lyot compare` and `lyot ls` on a generated store, each as a process of its own."""

import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lyot_ray.config.run_config import RunConfig
from lyot_ray.records import EpochRecord, Score, Status
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location
from lyot_ray.store.reading import read_runs
from lyot_ray.store.schema import SCHEMAS
from lyot_ray.sweep.planning.rows import new_row

EPOCHS, SEEDS, QUESTIONS = 500, 10, 1319
SWEEP = "generated"

# A child's rusage starts at its parent's size, so the process reports its own high-water mark.
MEASURED_COMMAND = """
import atexit, pathlib, sys
from lyot_ray.cli.app import main
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text(), file=sys.stderr))
main(sys.argv[1:])
"""


def time_commands(config: RunConfig, runs: int, *commands: str) -> list[tuple[float, int]]:
    """Seconds and peak bytes of each. It needs Linux."""
    with tempfile.TemporaryDirectory() as results:
        _generate(SweepFolder(Location(results), SWEEP), config, runs)
        return [_cost(command, results) for command in commands]


def time_verdicts(config: RunConfig) -> tuple[float, float]:
    """The seconds of `compare` on four arms that share their questions, and then with verdicts."""
    rng, prompts = np.random.default_rng(0), [f"{n} {'word ' * 50}" for n in range(QUESTIONS)]
    with tempfile.TemporaryDirectory() as results:
        _generate(folder := SweepFolder(Location(results), SWEEP), config, 4 * SEEDS)
        for row in read_runs(folder):
            is_right = (rng.random(QUESTIONS) < (row.test_acc or 0)).tolist()
            blanks = {name: [None] * QUESTIONS for name in SCHEMAS["predictions"].names}
            own = {"prompt": prompts, "text": prompts, "correct": is_right}
            folder.write_predictions(row.run_id, blanks | own)
        versus = " ".join(f"--versus arm{arm}" for arm in range(4))
        _cost("compare", results)  # which brings the files into the page cache
        return _cost("compare", results)[0], _cost(f"compare {versus}", results)[0]


def _cost(words: str, results: str) -> tuple[float, int]:
    started = time.perf_counter()
    command = [sys.executable, "-c", MEASURED_COMMAND, *words.split(), "--results", results]
    status = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return time.perf_counter() - started, 1024 * int(status.split("VmHWM:")[1].split()[0])


def _generate(folder: SweepFolder, config: RunConfig, runs: int) -> None:
    rng, steps = np.random.default_rng(0), config.epoch_steps
    names = ["train/loss", "eval/acc", "eval/no_candidate", "eval/coverage"]
    names += [f"stage{s}/{m}" for s in range(5) for m in ("acc", "set_acc", "coverage")]
    curve = [
        EpochRecord(e, e * steps, 5, {name: Score(round(rng.random(), 3), 1000) for name in names})
        for e in range(1, EPOCHS + 1)
    ]
    folder.write_metrics("template", curve)
    template = Path(folder.file("metrics", "template").path)
    metrics = pq.read_table(template)
    template.unlink()
    for index in range(runs):
        arm, seed = divmod(index, SEEDS)
        own = config.model_copy(update={"seed": seed, "uniform_prob": arm / runs})
        status = Status.SOLVED if rng.random() < 0.5 else Status.EXHAUSTED
        row = new_row(own, folder.name, f"arm{arm}", {})
        row = replace(row, status=status, epochs=EPOCHS, max_epochs=EPOCHS, steps=EPOCHS * steps)
        folder.write_run(replace(row, test_acc=rng.random(), test_n=1000))
        keyed = metrics.set_column(1, "run_id", pa.repeat(row.run_id, len(metrics)))
        pq.write_table(keyed, folder.file("metrics", row.run_id).path)
