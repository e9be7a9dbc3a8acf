"""Writes this folder's store and facts. Run it with the release, and never with later code:

git worktree add ../release 2532c30 && cd ../release
PYTHONPATH=.:$OLDPWD/tests python -m released.format3.record
"""

import json
import shutil
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np

import lyot_ray
from lyot_ray.config.resolve import resolve
from lyot_ray.curricula.batch import spell_prompts
from lyot_ray.records import Outcome, Status
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location
from lyot_ray.store.reading import read_history, read_runs
from lyot_ray.sweep.planning.rows import new_row
from lyot_ray.sweep.planning.space import load_space
from lyot_ray.training.run import Observer, execute

HERE = Path(__file__).parent
SPACE = load_space(HERE / "space.py")


class Deadline(Observer):
    def early_ending(self, state):
        return Outcome(Status.PAUSED, "the time was up") if len(state.history) == 2 else None


def train(arm, **more):
    settings = {**SPACE.base, **SPACE.arms[arm], **more}
    return lyot_ray.train(settings, profile="scratch", sweep="held", arm=arm)


def write_store(folder):
    config, rng = resolve("scratch", SPACE.base), np.random.default_rng(0)
    tasks = config.task.draw(100, rng, 31).renamed(rng, 10)
    Path("tasks.txt").write_text("\n".join(spell_prompts(tasks, config.layout.vocabulary)) + "\n")
    shutil.copy("tasks.txt", HERE)
    execute(config, folder, new_row(config, "held", "paused", {}), Deadline())
    for arm in list(SPACE.arms)[1:]:
        train(arm)
    for row in (rows := read_runs(folder)):
        folder.write_run(replace(row, checkpoint=None, best_checkpoint=None))  # they are paths
        for older in sorted(Path(folder.checkpoints(row.run_id).path).iterdir())[:-1]:
            older.unlink()
    shutil.copytree("results", HERE / "store", ignore=shutil.ignore_patterns(".*"))
    return rows


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        folder, facts = SweepFolder(Location.parse("results"), "held"), {}
        rows = {row.arm: row for row in write_store(folder)}
        for arm in reversed(SPACE.arms):  # a parent goes on after its child
            history = read_history(folder, train(arm, max_epochs=5).run_id)
            facts[arm] = {key: getattr(rows[arm], key) for key in ("run_id", "status", "test_acc")}
            facts[arm]["losses"] = [record.scores["train/loss"].value for record in history]
    (HERE / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")
