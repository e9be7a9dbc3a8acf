"""Writes this folder's store and facts. Run it with the release, and never with later code:

git worktree add ../release 7f09ba2 && cd ../release
PYTHONPATH=.:$OLDPWD/tests python -m released.format2.record
"""

import json
import shutil
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from released import record
from released.format2.space import ARMS, BASE

import lyot_ray
from lyot_ray.config.resolve import resolve
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location
from lyot_ray.store.reading import read_runs

HERE = Path(__file__).parent
METHODS = {
    "projected": {"thought": "projected"},
    "mixture": {"thought": "mixture"},
    "atc": {"curriculum": "atc", "task.length": 3},
    "atc, most": {"curriculum": {"name": "atc", "budget": "most"}, "task.length": 3},
    "ball": {"curriculum": "ball", "loss": "uniform"},
    "truncated": {"backprop_passes": 2},
}


def method_losses(name):
    return record.losses(resolve("scratch", record.FEW_STEPS, METHODS[name]), 3)


def write_store():
    lyot_ray.run_sweep(HERE / "space.py", name="shared")
    lyot_ray.evaluate("shared/*/0", lyot_ray.Star(arms=1, length=3))
    folder = SweepFolder(Location.parse("results"), "shared")
    for row in (rows := read_runs(folder)):
        folder.write_run(replace(row, checkpoint=None, best_checkpoint=None))  # they are paths
    shutil.copytree("results", HERE / "store", ignore=shutil.ignore_patterns(".*"))
    return {
        row.arm: {
            **{key: getattr(row, key) for key in ("run_id", "test_acc", "trained_steps")},
            "losses": record.losses(resolve("scratch", BASE, ARMS[row.arm]), 5),
        }
        for row in rows
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        facts = {
            "stored": write_store(),
            "evaluations": sorted(lyot_ray.load("evaluations").acc),
            "losses": {p: record.golden_losses(p) for p in ("card", "scratch", "laptop")},
            "method_losses": {name: method_losses(name) for name in METHODS},
        }
    (HERE / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")
