"""No score on a file stands without what a rule of thumb would get."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY

import lyot_ray

DAGS = {"task": lyot_ray.Dag(nodes=12, max_edges=14, min_depth=1, max_depth=3)}


@pytest.fixture
def file():
    """The target is the farther from a source in three tasks of four. Other rules do worse."""
    records = [
        {"edges": [[0, 1], [1, 2], [3, 4]], "root": 0, "target": 2, "neg_target": 4},
        {"edges": [[7, 4], [6, 1], [5, 6]], "root": 5, "target": 1, "neg_target": 4},
        {"edges": [[7, 0], [0, 5], [1, 3]], "root": 7, "target": 5, "neg_target": 3},
        {"edges": [[3, 4], [2, 3], [0, 6]], "root": 0, "target": 6, "neg_target": 4},
    ]
    Path("tasks.json").write_text(json.dumps(records))
    return "tasks.json"


def test_eval_reports_and_stores_the_controls(lyot, file):
    row = lyot_ray.train(TINY)
    (found,) = lyot("eval", row.run_id, "--tasks", file, "--format", "json").json()
    assert (found["shortcut"], found["shortcut_acc"]) == ("farther_from_a_source", 0.75)
    answers = lyot_ray.load_model(row).predict(file)
    assert (found["hard_n"], found["hard_acc"]) == (1, answers.answer[3] == answers.target[3])
    assert found["fixed_thoughts"] == 2
    assert found["fixed_acc"] == lyot_ray.load_model(row).evaluate(file, thoughts=2).acc["all"]
    assert lyot_ray.load("evaluations").shortcut_acc.dropna().tolist() == [0.75]
    assert "Against the best shortcut" in lyot("eval", row.run_id, "--tasks", file).out
    page = lyot_ray.report("python", "report").read_text()
    assert "the best shortcut, farther_from_a_source, scores 0.750" in page
    assert "shortcut" not in lyot("eval", row.run_id).out  # twins leave none


@pytest.mark.parametrize("command", [("predict",), ("probe", "--graphs=10", "--tasks")])
def test_predict_and_probe_say_it_too(lyot, file, barely_trained, command):
    result = lyot(command[0], barely_trained.checkpoint, *command[1:], file)
    assert "The best shortcut, " in result.out + result.err
    assert "scores 0.750. On the 1 task(s)" in result.out + result.err


def test_compare_says_it_of_runs_that_trained_without_twins(lyot):
    lyot_ray.train({**TINY, **DAGS}, arm="dags")
    Path("test.txt").write_text("\n".join(lyot_ray.load("predictions").prompt))
    lyot_ray.train(TINY, arm="stars")
    scores = np.array([*lyot("audit", "test.txt", "--format=json").json()["shortcuts"].values()])
    (note,) = (each for each in lyot_ray.compare().attrs["notes"] if "shortcut" in each)
    assert note.endswith(f"{max(*scores, *1 - scores):.3f} on the test tasks: dags.")
