"""What the tables say that each gate did, and which arms trained identically."""

from dataclasses import replace

import pytest
from helpers import ROOT, TINY, folder_at, stored_run

import lyot_ray
from lyot_ray.analysis.comparing import compare_sweeps
from lyot_ray.analysis.figures.panels import stage_maps
from lyot_ray.analysis.questions import Question
from lyot_ray.records import EpochRecord, Score

STUDY = "--sweep", "star2x5-study", "--results", ROOT / "results"
VERSUS = "--versus", "a", "--versus", "b"


def staged_run(arm, stages, settings=None, seed=0, loss=1.0):
    """A run of a task with two stages before the answer."""
    folder, epochs = folder_at("results"), len(stages)
    row = stored_run(folder, arm, seed, 0.9, settings, epochs=epochs, steps=100 * epochs)
    scores = {"train/loss": Score(loss), "eval/acc": Score(0.9, 50), "eval/no_candidate": Score(0)}
    scores |= {f"stage{stage}/acc": Score(0.5) for stage in range(2)}
    history = [EpochRecord(e, 100 * e, stage, scores) for e, stage in enumerate(stages, 1)]
    folder.write_metrics(row.run_id, history)


@pytest.fixture
def compare(lyot):
    def run(*more):
        rows = lyot("compare", *more, "--format", "json").json()
        return {row["arm"]: row for row in rows}, " ".join(lyot("compare", *more).out.split())

    return run


@pytest.mark.parametrize(
    ("stages", "staging", "held", "is_idle"),
    [
        ([0, 1, 2, 2, 2], "revisit", 0, True),
        ([0, 0, 0, 1, 1, 2], "threshold", 3, False),
        ([0, 1, 2, 0, 1, 2], "revisit", 2, False),
        ([0, 0, 0], "revisit", 2, False),
        ([0], "revisit", 0, False),
        ([0, 0, 1, 1, 2], "clock", 0, False),
    ],
)
def test_held_epochs(compare, stages, staging, held, is_idle):
    staged_run("a", stages, {"staging": staging})
    rows, text = compare()
    assert rows["a"]["held_epochs"] == held
    assert ("never held a run back: a." in text) == is_idle


def test_a_score_from_after_a_run_was_sent_back_is_flagged(compare):
    staged_run("a", [0, 1, 2, 1])
    staged_run("a", [0, 1, 2, 1, 2], seed=1)
    staged_run("never there", [0, 1, 0], {"loss": "set"})
    assert "from the last stage, which may cost accuracy: 1 of a." in compare()[1]
    assert "may cost accuracy: 2 of a." in compare("--at-step", 400)[1]
    assert "sent back from" not in compare("--at-step", 300)[1]


def test_rows_by_a_setting_say_that_others_vary_only_if_they_do(compare):
    staged_run("a", [0], {"staging.threshold": 0.2})
    staged_run("b", [0], {"staging.threshold": 0.4, "max_epochs": 9})
    staged_run("c", [0], {"staging.threshold": 0.4, "loss": "set"})
    by = "--by", "staging.threshold"
    assert "other settings vary too" in compare(*by)[1]
    assert "other settings vary too" not in compare(*by, "--arm", "a", "--arm", "b")[1]


def test_the_shipped_study_shows_its_idle_gates(compare):
    rows, text = compare(*STUDY, "--versus", "s2x5r-adaptive", "--versus", "s2x5rgate-adaptive")
    assert rows["s2x5-adaptive"]["held_epochs"] == 19
    assert rows["s2x5r-adaptive"]["held_epochs"] == pytest.approx(1 / 6)
    assert "never held a run back: s2x5r-uniform, s2x5rgate-adaptive," in text
    assert "Trained identically on seeds 1 to 5: s2x5r-adaptive, s2x5rgate-adaptive." in text
    (verdict,) = rows["s2x5r-adaptive"]["verdicts"]
    assert verdict["verdict"] == "too few seeds"
    assert "tested nothing" in verdict["warnings"][0]


def test_real_runs_that_compute_the_same_test_nothing(compare):
    chain = {**TINY, "task": lyot_ray.Chain(length=4), "max_epochs": 5}
    for arm, curriculum in {"a": "ring", "b": "path", "c": "pause"}.items():
        lyot_ray.train({**chain, "curriculum": curriculum}, arm=arm)
    rows, text = compare(*VERSUS)
    assert rows["a"]["identical"] == [{"arms": ["a", "b"], "seeds": [0]}]
    assert rows["c"]["identical"] == []
    assert rows["a"]["verdicts"][0]["verdict"] == "tested nothing"
    assert "Trained identically on seed 0: a, b." in text


def test_equal_stages_are_the_same_training_where_a_gpu_rounds_differently(compare):
    staged_run("a", [0, 0, 1, 2], loss=1.0)
    staged_run("b", [0, 0, 1, 2], {"staging.threshold": 0.4}, loss=1.0001)
    staged_run("c", [0, 0, 1, 2], {"loss": "set"}, loss=1.0002)
    assert "Trained identically on seed 0: a, b." in compare()[1]


def test_runs_are_identical_only_as_far_as_they_are_compared(compare):
    staged_run("a", [0, 0, 1, 2], loss=1.0)
    staged_run("b", [0, 0, 0, 1], {"staging.threshold": 0.4}, loss=1.1)
    assert "identically" not in compare(*VERSUS)[1]
    rows, _ = compare(*VERSUS, "--at-step", 200)
    assert (rows["a"]["verdicts"][0]["verdict"], rows["b"]["held_epochs"]) == ("tested nothing", 1)

    staged_run("stopped", [0, 0], {"staging.threshold": 0.3}, loss=1.2)
    pairs = [each["arms"] for each in compare()[0]["stopped"]["identical"]]
    assert pairs == [["a", "stopped"], ["b", "stopped"]]
    assert "on seed 0, until one ended: a, stopped." in compare()[1]


def test_the_stage_figure_has_one_axis_of_steps_and_marks_the_trained_stage():
    folder = folder_at(ROOT / "results", "star2x5-study")
    (study,) = compare_sweeps([folder], Question())
    paces = ("s2x5r-clock-fast", "s2x5-adaptive")  # 25 steps an epoch, and 100
    panels = [replace(g, runs=g.runs[:1]) for g in study.groups if g.label in paces]
    fast, stuck, _ = stage_maps(panels).figure.axes
    assert fast.get_xlim() == stuck.get_xlim() == (0, 2000)
    stages, steps, _ = fast.patches[0].get_data()
    assert (list(stages[:7]), list(steps[:3])) == ([0, 1, 2, 3, 4, 5, 5], [0, 25, 50])

    def legend(shown):
        return [text.get_text() for text in stage_maps(shown).figure.legends[0].get_texts()]

    assert "all seeds have ended" in legend(panels)
    assert "all seeds have ended" not in legend(panels[:1])
