"""Naming a run, and finding it after its sweep was copied, renamed or moved."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import TINY, folder_at, stored_run

import lyot_ray

PROMPT = "<eos> 0 1 | 2 3 [Q] 1 3 [R] 0"


def test_each_form_names_the_run(ids):
    forms = (ids.slow, ids.slow[:5], "study/a/b [c]/0", f"study/{ids.slow[:5]}")
    assert {lyot_ray.describe(form)["run_id"] for form in forms} == {ids.slow}


@pytest.mark.parametrize("command", ["show", "eval", "rm", "probe"])
@pytest.mark.parametrize("name", ["study/quikc/1", "stduy/quick/1", "quick/1", "study/quick/11"])
def test_an_unknown_run_is_refused_with_the_nearest(ids, lyot, command, name):
    assert lyot(command, name).is_refusal("the nearest: study/quick/1")


def test_a_mistyped_id_and_an_empty_name_are_refused(ids, lyot):
    assert lyot("show", ids.quick[:-1] + "x").is_refusal(f"the nearest: {ids.quick}")
    for name in ("", "study", "study/", "study/quick", "*"):
        assert lyot("rm", name, "--yes").is_refusal("no run is named")


def test_an_ambiguous_run_is_refused_with_names_that_work(ids, lyot):
    shutil.copytree("results/study", "results/copy")
    assert lyot("show", ids.quick).is_refusal(f"copy/{ids.quick}", f"study/{ids.quick}")
    assert lyot_ray.describe(f"copy/{ids.quick}")["sweep"] == "copy"
    low, high = (
        stored_run(folder_at("results", "grid"), "gate", 0, 0.5, {"staging.threshold": threshold})
        for threshold in (0.3, 0.4)
    )
    assert lyot("show", "grid/gate/0").is_refusal(low.run_id, "gate threshold=0.4")
    assert lyot_ray.describe("grid/gate threshold=0.4/0")["run_id"] == high.run_id


def test_whatever_takes_a_checkpoint_takes_a_run(ids, lyot):
    Path("tasks.txt").write_text(PROMPT)
    Path("results").rename("elsewhere")
    file, run = f"elsewhere/study/checkpoints/{ids.quick}", ["study/quick/0", "--results=elsewhere"]
    assert lyot("predict", *run, "tasks.txt").out == lyot("predict", file, "tasks.txt").out != ""
    probed = lyot("probe", *run, "--graphs", 10)
    assert (probed.code, probed.err[:4]) == (0, "1/4:")
    assert lyot("export", *run, "--out", "model.pt").code == 0
    starts = ({**TINY, "init.checkpoint": source} for source in (file, run[0]))
    assert len({lyot_ray.train(each, results="elsewhere").run_id for each in starts}) == 1
    shutil.rmtree(file)
    assert lyot("export", *run, "--out", "other.pt").is_refusal("has no checkpoints")


def test_a_moved_sweep_has_its_new_name_and_live_paths(ids):
    Path("results/study").rename("results/renamed")
    shutil.rmtree(f"results/renamed/checkpoints/{ids.slow}")
    lyot_ray.evaluate(ids.quick)
    Path("results/renamed").rename("results/again")
    for table in ("runs", "metrics", "predictions", "evaluations"):
        assert set(lyot_ray.load(table).sweep) == {"again"}
    runs = lyot_ray.load().set_index("run_id")
    assert pd.isna(runs.checkpoint[ids.slow])
    for column in ("checkpoint", "best_checkpoint"):
        assert Path(runs[column][ids.quick]).relative_to(Path.cwd()).is_file()

    assert lyot_ray.train({**TINY, "max_epochs": 5}, sweep="again").trained_steps == 15
    for table in ("runs", "metrics", "predictions", "evaluations"):
        assert set(pd.read_parquet(f"results/again/{table}").sweep) == {"again"}
    plain = pd.read_parquet("results/again/runs").set_index("run_id")
    assert Path(plain.checkpoint[ids.other_seed]).relative_to(Path.cwd()).is_file()
