"""Writes this folder's files. Run it with the release on the path, and never with later code:

git worktree add ../release 7c52afc && PYTHONPATH=../release:tests python tests/released/record.py
"""

import json
import shutil
import tempfile
from dataclasses import replace
from itertools import islice
from pathlib import Path

import lyot_ray
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location
from lyot_ray.training.loop import Trainer
from lyot_ray.training.state import RunState

try:
    from lyot_ray.config.resolve import resolve
except ImportError:  # the tests import this file too, with today's code
    from lyot_ray.sweep.plan import resolve

HERE = Path(__file__).parent
STORED = {
    "task": {"name": "star", "arms": 2, "length": 2},
    "model.n_embd": 8,
    "model.n_positions": 40,
    "data.validation_graphs": 20,
    "data.test_graphs": 20,
    "warmup": {"length": 16, "batch_size": 4, "max_steps": 4},
    "staging": {"name": "clock", "epochs_per_stage": 1},
    "batch_size": 8,
    "steps_per_epoch": 3,
}
FEW_STEPS = {
    "task.length": 2,
    "staging": {"name": "clock", "epochs_per_stage": 1},
    "data.validation_graphs": 10,
    "batch_size": 4,
    "steps_per_epoch": 2,
}


def losses(config, epochs):
    records = islice(Trainer(RunState.initial(config)).epochs(), epochs)
    return [record.scores["train/loss"].value for record in records]


def golden_losses(profile):
    """Two steps at each stage, with the profile's own model and optimizer."""
    warmup = {"warmup.max_steps": 3} if profile == "laptop" else {}
    return losses(resolve(profile, FEW_STEPS, warmup), 3)


def write_store():
    with tempfile.TemporaryDirectory() as results:
        row = lyot_ray.train({**STORED, "max_epochs": 2}, results=results, sweep="tiny")
        folder = SweepFolder(Location(results), "tiny")
        folder.write_run(replace(row, checkpoint=None, best_checkpoint=None))  # they are paths
        skipped = shutil.ignore_patterns(".*", "epoch-0001.*")
        shutil.copytree(results, HERE / "store", ignore=skipped, dirs_exist_ok=True)
    return {"run_id": row.run_id, "test_acc": row.test_acc}


if __name__ == "__main__":
    facts = {
        "stored": {**write_store(), "losses": losses(resolve("laptop", STORED), 4)},
        "losses": {profile: golden_losses(profile) for profile in ("card", "laptop")},
    }
    (HERE / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")
