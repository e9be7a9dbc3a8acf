"""Writes this folder's store and facts. Run it with the release, and never with later code:

git worktree add ../release 0fc571b && cd ../release
PYTHONPATH=$PWD:$PWD/tests/support:$OLDPWD/tests python $OLDPWD/tests/released/format4/record.py
"""

import json
import shutil
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import tiny_text

from lyot_ray.records import Outcome, Status
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location
from lyot_ray.store.reading import read_history, read_runs
from lyot_ray.sweep.planning.matching import StoredRuns
from lyot_ray.sweep.planning.plan import Choices, Planner
from lyot_ray.sweep.planning.space import load_space
from lyot_ray.training.run import Observer, execute

HERE = Path(__file__).parent
SPACE = load_space(HERE / "space.py")


class StopsWithinAnEpoch(Observer):
    activity = ""

    def doing(self, activity):
        self.activity = activity

    def stop_request(self):
        if self.activity.startswith("epoch 3: step 2/"):
            return Outcome(Status.INTERRUPTED, "stopped by SIGTERM")
        return None


def write_inputs():
    tiny_text.SIZES["gpt2"] = {"n_embd": 8, "n_layer": 2, "n_head": 2, "n_positions": 72}
    tiny_text.settings_in(".")
    Path("gpt2").rename("model")
    shutil.copytree(".", HERE / "inputs")


def train(folder, overrides, stopped_arm=None):
    store = StoredRuns(folder, read_runs(folder))
    for run in Planner(SPACE, Choices(overrides=overrides), "pretrained", "held", store).plan():
        observer = StopsWithinAnEpoch() if run.row.arm == stopped_arm else Observer()
        execute(run.config, folder, run.row, observer)
    return {row.arm: row for row in read_runs(folder)}


def write_store(folder):
    rows = train(folder, {}, stopped_arm="partway")
    for row in rows.values():
        folder.write_run(replace(row, checkpoint=None, best_checkpoint=None, space_file=None))
    shutil.copytree("results", HERE / "store", ignore=shutil.ignore_patterns(".*"))
    return rows


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write_inputs()
        folder, facts = SweepFolder(Location.parse("results"), "held"), {}
        rows = write_store(folder)
        for arm, row in train(folder, {"max_epochs": 5}).items():
            facts[arm] = {key: getattr(rows[arm], key) for key in ("run_id", "status", "test_acc")}
            history = read_history(folder, row.run_id)
            facts[arm]["losses"] = [record.scores["train/loss"].value for record in history]
    (HERE / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")
