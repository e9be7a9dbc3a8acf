"""A sweep that was cut off: who counts, who is named, and how to go on."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import ROOT, TINY, folder_at, stored_run

import lyot_ray
from lyot_ray.analysis import report
from lyot_ray.analysis.comparing import compare_sweeps
from lyot_ray.analysis.questions import Question
from lyot_ray.config.resolve import resolve
from lyot_ray.records import EpochRecord, Score
from lyot_ray.store import reading
from lyot_ray.store.queue import enqueue
from lyot_ray.sweep.planning.rows import new_row

IDEA = {"loss": "uniform"}


def run(folder, arm, seed, status, curve, settings=None):
    test_acc = None if status == "interrupted" else curve[-1]
    facts = {"status": status, "epochs": len(curve), "steps": 100 * len(curve)}
    row = stored_run(folder, arm, seed, test_acc, settings, **facts)
    names = "eval/acc", "stage0/acc"
    scores = [
        dict.fromkeys(names, Score(value, 1000)) | {"eval/no_candidate": Score(0)}
        for value in curve
    ]
    folder.write_metrics(
        row.run_id, [EpochRecord(e, 100 * e, 0, each) for e, each in enumerate(scores, 1)]
    )


@pytest.fixture
def cut_off(folder):
    """The idea has solved three seeds of three, and the baseline has finished five."""
    for seed in range(5):
        run(folder, "base", seed, "exhausted", [0.8 + seed / 100] * 40)
    for seed in range(3):
        run(folder, "idea", seed, "solved", [0.5, 0.99], IDEA)
    run(folder, "idea", 3, "paused", [0.2], IDEA)
    run(folder, "idea", 4, "interrupted", [0.1], IDEA)
    arms = {"base": {}, "idea": IDEA, "last": {"loss": "set"}}
    configs = {arm: resolve("laptop", settings, {"seed": 5}) for arm, settings in arms.items()}
    enqueue(folder, [new_row(config, "sweep", arm, {}) for arm, config in configs.items()])
    return folder


def test_an_unfinished_run_leaves_its_row_no_figure_and_is_named(cut_off, rows, lyot):
    found = rows()
    idea, last = found["idea"], found["last"]
    assert (idea["solved"], idea["seeds"], idea["test_acc"]) == (None, 3, None)
    assert (idea["steps_to_solve"], list(found)) == (None, ["base", "idea", "last"])
    assert [(each["status"], each["test_acc"]) for each in idea["unfinished"]] == [
        ("paused", 0.2),
        ("interrupted", None),
        ("queued", None),
    ]
    assert (last["solved"], last["seeds"], last["test_acc"]) == (None, 0, None)
    text = " ".join(lyot("compare").out.split())
    assert "idea (0.20-0.99) 3 solved," in text
    assert "idea, seed 3 (paused); seed 4 (interrupted); seed 5 (not started)." in text
    assert "idea 0.990 0.990 0.990 (0.200)" in text


def test_at_equal_steps_a_paused_run_counts_as_far_as_it_has_come(cut_off, rows):
    assert list(rows("--at-step", 100)["idea"]["by_seed"]) == ["0", "1", "2", "3", "4"]
    assert list(rows("--at-step", 200)["idea"]["by_seed"]) == ["0", "1", "2"]
    assert rows("--at-step", 100)["idea"]["eval_acc"] == pytest.approx(0.36)
    assert rows("--at-step", 200)["idea"]["eval_acc"] is None


def test_an_unfinished_run_has_a_dashed_curve_of_its_own_and_is_in_no_mean(cut_off):
    (comparison,) = compare_sweeps([cut_off], Question())
    drawings = {drawing.name: drawing for drawing in report._drawings(comparison, [])}
    overlay, curves = drawings["overlay"].figure, drawings["curves"].figure
    assert [text.get_text() for text in overlay.legends[0].texts] == ["base", "idea (unfinished)"]
    assert len(overlay.axes[0].collections) == 1  # the band of the one mean
    assert curves.axes[1].get_title() == "idea (unfinished)"
    for axes in (overlay.axes[0], curves.axes[1], drawings["unfinished"].figure.axes[0]):
        dashed = [line for line in axes.lines if line.get_markerfacecolor() == "white"]
        assert [line.get_ydata()[-1] for line in dashed] == [0.2, 0.1]
    assert len(drawings["stages"].figure.axes[0].images) == 1
    assert all("seed 3 (paused)" in " ".join(each.warnings) for each in drawings.values())


def test_seeds_that_never_started_are_listed_until_their_config_is_removed(cut_off):
    def queued():
        return lyot_ray.list_runs().query("status == 'queued'").arm.tolist()

    assert queued() == ["base", "idea", "last"]
    lyot_ray.remove("sweep/base/0")
    assert queued() == ["base", "idea", "last"]
    lyot_ray.remove("sweep/idea/*")
    assert queued() == ["base", "last"]
    lyot_ray.remove("sweep/*/*")
    assert lyot_ray.list_sweeps().empty


@pytest.mark.parametrize(("more", "kept"), [((), []), (("--seed", 0), ["base", "idea"])])
def test_only_a_command_for_part_of_a_sweep_keeps_the_rest_queued(cut_off, lyot, more, kept):
    arms = {"base": {}, "idea": IDEA}
    Path("sweep.py").write_text(f"from lyot_ray import *\nspace = SearchSpace(arms={arms})")
    result = lyot("tune", "sweep.py", *more)
    assert result.out.count("laptop profile") == 1  # the main table alone
    assert lyot_ray.list_runs().query("status == 'queued'").arm.tolist() == kept


@pytest.mark.parametrize("at_step", [None, 100])
def test_each_metrics_file_is_read_once(cut_off, monkeypatch, at_step):
    read, tables = reading.read_file, []
    monkeypatch.setattr(
        reading, "read_file", lambda file, **how: tables.append(how["table"]) or read(file, **how)
    )
    lyot_ray.compare(at_step=at_step)
    assert tables.count("metrics") == 10


def test_a_large_sweep_reads_alike_in_several_processes(cut_off, rows, lyot, monkeypatch):
    expected = rows()
    for name, value in {"MANY_FILES": 2, "FILES_A_BATCH": 3, "_may_fork": lambda: True}.items():
        monkeypatch.setattr(f"lyot_ray.store.parallel.{name}", value)
    assert rows() == expected
    next(Path("results/sweep/metrics").iterdir()).write_text("not Parquet")
    assert rows().keys() == expected.keys()


def test_an_old_store_says_which_arms_were_climbing(rows):
    found = rows("--results", ROOT / "results", "--sweep", "star2x5-scratch")
    climbing = {arm: row["climbing"] for arm, row in found.items()}
    assert (climbing["s2x5r-adaptive"], climbing["s2x5r-uniform-cover60"]) == (4, 0)
    assert (climbing["s2x5r-clock2"], climbing["s2x5-adaptive"]) == (0, 0)
    assert (climbing["s2x5r-clock"], climbing["s2x5-clock"]) == (0, 0)
    notes = lyot_ray.compare("star2x5-scratch", results=ROOT / "results").attrs["notes"]
    assert any("too soon to tell" in note and "s2x5-clock (5 of 5)" in note for note in notes)


@pytest.mark.parametrize(
    ("status", "more"),
    [
        ("exhausted", ["--set", "max_epochs=8"]),
        ("stalled", ["--set", "stall=none"]),
        ("pruned", ["--no-early-stop"]),
        ("paused", []),
    ],
)
def test_the_printed_command_trains_just_the_climbing_arms_on(lyot, status, more):
    folder, epochs = folder_at("results", "it's mine"), 4 if status == "exhausted" else 3
    for seed, share in [(2, 0.1), (7, 0.1), (2, 0.2)]:
        settings = {**TINY, "seed": seed, "uniform_prob": share, "max_epochs": epochs}
        row = lyot_ray.train(settings, sweep=folder.name, arm="a b")
        ending = {
            "status": status,
            "max_epochs": 4,
            "config": row.config.replace('s": 3, "st', 's": 4, "st'),
        }
        folder.write_run(replace(row, **ending))
        scores = {"eval/acc": Score(0.9 if share == 0.1 else 0.5, 50)}
        folder.write_metrics(row.run_id, [EpochRecord(1, 3, 0, scores)])
    lines = lyot("compare").out.replace("\\\n", "").splitlines()
    (line,) = (line for line in lines if "lyot tune" in line)
    command = shlex.split(line)
    assert command == ["lyot", "tune", "results/it's mine", "--arm", "a b uniform_prob=0.1", *more]
    plan = lyot(*command[1:], "--dry-run", "--format", "json").json()
    stored = lyot_ray.load().query("config.str.contains('prob\": 0.1')").sort_values("seed")
    assert [(each["run_id"], each["arm"], each["action"]) for each in plan] == [
        (run_id, "a b", f"continue from epoch {epochs}") for run_id in stored.run_id
    ]


@pytest.mark.parametrize("obstacle", [None, "no checkpoints", "a spent rate"])
def test_no_command_is_printed_for_a_climbing_run_that_cant_train_on(lyot, obstacle):
    epochs = TINY["max_epochs"] * (1 if obstacle == "a spent rate" else 2)
    schedule = {"name": "cosine-epochs", "epochs": epochs, "final": 0}
    row = lyot_ray.train({**TINY, "lr_schedule": schedule})
    climbing = [EpochRecord(1, 3, 0, {"eval/acc": Score(0.9, 50)})]
    folder_at("results", "python").write_metrics(row.run_id, climbing)
    if obstacle == "no checkpoints":
        lyot_ray.remove(row.run_id, checkpoints=True)
    printed = lyot("compare").out
    assert "climb" in printed
    assert ("lyot tune" in printed) == (obstacle is None)


def test_a_sweeps_folder_refuses_what_it_cant_rebuild(lyot):
    row = lyot_ray.train(TINY)
    assert lyot("tune", "results/python", "--arm", "defualt").is_refusal("'default'")
    assert lyot("tune", "results/python", "--name", "other").is_refusal("--name")
    computed_otherwise = json.loads(row.config) | {"computed_with": "dropped readouts"}
    computed_otherwise |= {"backprop_passes": 1}
    folder_at("results", "python").write_run(replace(row, config=json.dumps(computed_otherwise)))
    assert lyot("tune", "results/python").is_refusal("can't be rebuilt")
