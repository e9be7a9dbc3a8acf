"""`lyot show`."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import CARD_LIKE, ROOT, TINY, folder_at
from tripwires import Scripted, scaled

import lyot_ray
from lyot_ray.config.resolve import resolve
from lyot_ray.runs.repeat import repeat_command
from lyot_ray.store.identity import identity
from lyot_ray.store.reading import read_runs
from lyot_ray.sweep.planning.rows import new_row


def test_one_run(ids, lyot):
    found = lyot("show", ids.slow, "--format", "json").json()
    stays = [(s["stage"], s["first_epoch"], s["last_epoch"]) for s in found["stages"]]
    assert stays == [(0, 1, 1), (1, 2, 3), (2, 4, 4)]
    assert (found["status"], found["settings"]["staging.stages"]) == ("exhausted", "0112")
    on_disk = {file for file in Path.cwd().rglob("*.*") if ids.slow in str(file)}
    assert {Path(file["path"]) for file in found["files"]} == on_disk
    text = lyot("show", ids.slow).out
    assert all(part in text for part in ("used its 4 epochs", "scripted(stages=0112", "2-3"))
    assert text.splitlines()[-1] == found["command"]


def test_two_runs_show_what_differs_and_where_they_part(ids, lyot):
    found = lyot_ray.describe(ids.quick, ids.slow)
    assert found["settings"]["staging"] == ["clock", "scripted"]
    assert all(key.startswith("staging") for key in found["settings"])
    assert (found["part_at_epoch"], found["at_that_epoch"]["stage"]) == (3, [2, 1])
    assert "They part at epoch 3" in lyot("show", ids.quick, ids.slow).out
    assert lyot_ray.describe(ids.quick, ids.other_seed)["part_at_epoch"] == 1
    shorter = lyot_ray.train({**TINY, "max_epochs": 3})
    found = lyot_ray.describe(f"study/{ids.quick}", shorter)
    assert (found["part_at_epoch"], found["common_epochs"]) == (None, 3)


def repeated(lyot, row):
    (run,) = lyot(*shlex.split(repeat_command(row))[1:], "--dry-run", "--format=json").json()
    return run


@pytest.mark.parametrize(
    ("profile", "settings"),
    [
        ("laptop", {**TINY, **CARD_LIKE, "seed": 7, "stall": None}),
        ("laptop", {"warmup": None, "staging": "none", "logging.wandb_project": "it's 1"}),
        ("scratch", {"lr_schedule": None, "warmup.optimizer": "adamw", "task": "chain"}),
        ("scratch", {"optimizer": "adamw", "optimizer.clip": None, "staging": "threshold"}),
        ("card", {"optimizer": "muon", "curriculum": "answer-only", "staging": "clock"}),
        ("laptop", {"loss": scaled(2), "staging": Scripted(stages="012")}),
    ],
)
def test_the_command_repeats_the_run(lyot, profile, settings):
    config = resolve(profile, settings)
    Path("my space.py").write_text("from lyot_ray import SearchSpace\nspace = SearchSpace()")
    run = repeated(lyot, replace(new_row(config, "sweep", "arm", {}), space_file="my space.py"))
    assert (run["run_id"], run["config"]) == (config.run_id, config.settings())


def test_the_command_finds_the_runs_class_among_two_of_one_name(lyot):
    config = resolve("laptop", {"loss": scaled(3)})

    class Namesake(lyot_ray.Loss):
        name = "scaled"

    Path("space.py").write_text("from lyot_ray import SearchSpace\nspace = SearchSpace()")
    row = replace(new_row(config, "sweep", "arm", {}), space_file="space.py")
    assert repeated(lyot, row)["run_id"] == config.run_id


def test_the_command_repeats_a_released_run_and_a_pruned_one(lyot):
    rows = {row.arm: row for row in read_runs(folder_at(ROOT / "results", "star2x5-study"))}
    for row in rows.values():
        assert identity(repeated(lyot, row)["config"]) == identity(json.loads(row.config))
    assert repeated(lyot, replace(row, status="pruned", epochs=7))["config"]["max_epochs"] == 7
