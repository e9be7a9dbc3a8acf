"""Runs, seeds and comparisons that could drop out of a table, or be counted twice."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import TINY, folder_at, stored_run

import lyot_ray
from lyot_ray import Comparison
from lyot_ray.analysis.questions import save_comparisons
from lyot_ray.records import EpochRecord, Score

SET = {"loss": "set"}
VERSUS = "--versus", "a", "--versus", "b"
FORMATS = ["table", "markdown", "latex", "csv", "json"]


@pytest.fixture
def says(lyot):
    def in_every_format(text, *more):
        outputs = [lyot("compare", "--format", form, *more).out for form in FORMATS]
        assert lyot("report", "--sweep", "sweep", "--out", "report").code == 0
        outputs += [] if more else [Path("report/index.html").read_text()]
        return all(text in " ".join(output.split()) for output in outputs)

    return in_every_format


def flat_run(folder, arm, seed, accuracy, status, epochs, settings=None):
    test_acc = None if status in ("failed", "interrupted") else accuracy
    facts = {"status": status, "epochs": epochs, "steps": 100 * epochs}
    row = stored_run(folder, arm, seed, test_acc, settings, **facts)
    scores = {"eval/acc": Score(accuracy, 1000), "eval/no_candidate": Score(0)}
    history = [EpochRecord(e, 100 * e, 0, scores) for e in range(1, epochs + 1)]
    folder.write_metrics(row.run_id, history)


def test_at_equal_steps_the_survivors_dont_stand_for_an_arm(folder, rows, lyot):
    for seed, status in enumerate(["pruned", "stalled"] * 2 + ["exhausted"] * 4):
        is_stopped = status != "exhausted"
        flat_run(folder, "a", seed, 0.51 if is_stopped else 0.95, status, 2 if is_stopped else 9)
        flat_run(folder, "b", seed, 0.75, "exhausted", 9, SET)
    row = rows("--at-step", 800, *VERSUS)["a"]
    assert (row["eval_acc"], row["carried_seeds"]) == (pytest.approx(0.73), [0, 1, 2, 3])
    assert row["verdicts"][0]["verdict"] == "waiting"
    assert rows("--at-step", 200, *VERSUS)["a"]["verdicts"][0]["verdict"] == "worse"
    text = " ".join(lyot("compare", "--at-step", 800).out.split())
    assert "carried forward: 2 pruned, 2 stalled." in text


@pytest.mark.slow
def test_a_verdict_names_the_seeds_that_it_lacks(folder, says):
    for seed, status in enumerate(["exhausted", "exhausted", "failed", "interrupted"]):
        flat_run(folder, "a", seed, 0.9, status, 3)
    for seed in range(5):
        flat_run(folder, "b", seed, 0.6, "exhausted", 9, SET)
    save_comparisons(folder, [Comparison(a="a", b="b")])
    named = "a against b waits for a, seed 2 (failed); seed 3 (interrupted)."
    assert says(named)
    assert says(named, *VERSUS, "--on", "steps")
    assert says(named, *VERSUS, "--at-step", 500)


def test_a_planned_comparison_that_cant_be_made_says_why(folder, rows, says):
    for seed in range(5):
        stored_run(folder, "a", seed, 0.9 + seed / 100)
        stored_run(folder, "b", seed, 0.6 + seed / 100, SET)
        for share in (0.1, 0.2):
            stored_run(folder, "twice", seed, 0.7, {"uniform_prob": share})
    pairs = [("a", "b"), ("twice", "b"), ("absent", "a")]
    save_comparisons(folder, [Comparison(a=a, b=b, seeds=5) for a, b in pairs])
    assert says("twice has several configs")
    assert says("absent has no runs")
    verdicts = {v["a"]: (v["verdict"], v["p"]) for row in rows().values() for v in row["verdicts"]}
    assert verdicts == {
        "a": ("better", pytest.approx(3 * 2 / 252)),
        **dict.fromkeys(["twice", "absent"], ("not judged", None)),
    }


@pytest.mark.parametrize(("score", "interval"), [(0.0, (0, 0.00064)), (0.75, (0.7389, 0.7608))])
def test_equal_scores_keep_the_interval_of_their_graphs(folder, rows, score, interval):
    for seed in range(6):
        stored_run(folder, "arm", seed, score)
    row = rows()["arm"]
    assert (row["low"], row["high"]) == pytest.approx(interval, abs=5e-5)


def test_a_printed_interval_is_rounded_outwards(folder, lyot):
    for seed in range(20):
        stored_run(folder, "arm", seed, 0.0)
    assert "0.000-0.001" in lyot("compare").out


@pytest.mark.parametrize("pattern", ["{} 2", "Copy of {}", "{}.sync-conflict-1", "0-backup"])
def test_a_sync_tools_copy_is_no_extra_seed(pattern, rows, lyot):
    row = lyot_ray.train({**TINY, "max_epochs": 3})
    for file in [*Path("results").rglob("*.parquet"), Path(row.checkpoint)]:
        shutil.copy(file, file.with_stem(pattern.format(file.stem)))
    row = lyot_ray.train(TINY)  # so the copies are stale
    assert rows()["default"]["endings"] == {"exhausted": 1}
    assert lyot_ray.load().epochs.tolist() == [4]
    assert len(lyot_ray.load("predictions")) == 50
    assert not lyot_ray.load("metrics").duplicated(["epoch", "metric"]).any()
    assert "Left out 3 second copies" in lyot("compare").out
    assert lyot("export", Path(row.checkpoint).parent, "--out", "model.pt").code == 0
    assert torch.load("model.pt")["epoch"] == 4


def test_each_named_sweep_is_read_under_its_folders_name(lyot):
    lyot_ray.train(TINY, sweep="a")
    for name in ("b", "c"):
        shutil.copytree("results/a", f"results/{name}")
    both = "--sweep", "a", "--sweep", "b"
    assert [row["sweep"] for row in lyot("compare", *both, "--format", "json").json()] == ["a", "b"]
    sql = "SELECT sweep, count(*) n FROM predictions JOIN runs USING (sweep, run_id) GROUP BY ALL"
    found = lyot("query", f"{sql} ORDER BY 1", *both, "--format", "json").json()
    assert found == [{"sweep": "a", "n": 50}, {"sweep": "b", "n": 50}]
    assert lyot("replay", *both).is_refusal("one --sweep")


def test_renaming_an_arm_reaches_the_tables(lyot):
    folder = folder_at("results", "space")
    for seed in range(2):
        stored_run(folder, "plain", seed, 0.9)
        stored_run(folder, "set", seed, 0.7, SET)

    def table_after(arms, *more):
        Path("space.py").write_text(f"from lyot_ray import *\nspace = SearchSpace(arms={arms})")
        found = lyot("tune", "space.py", "--format", "json", *more).json()
        assert lyot_ray.load().arm.nunique() == 2
        return {row["arm"]: row["test_acc"] for row in found}

    assert table_after({"a": {}, "b": SET}) == {"a": 0.9, "b": 0.7}
    assert table_after({"b": {}, "a": SET}) == {"b": 0.9, "a": 0.7}
    assert table_after({"b": {}, "a": SET}, "--set", "loss=set") == {"b": 0.9, "a": 0.7}
