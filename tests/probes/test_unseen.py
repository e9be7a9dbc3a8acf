"""No score has tasks in it that the run trained on, and an export names no place."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, tiny

import lyot_ray
from lyot_ray.errors import LyotWarning
from lyot_ray.tasks.graphs import Graphs
from lyot_ray.tasks.splits import Split
from lyot_ray.training import seen
from lyot_ray.training.data import RunData

RUN = "python/default/0"
TREES = lyot_ray.Tree(nodes=12, min_depth=1, max_depth=3)


def written(tasks, name="tasks.txt"):
    Path(name).write_text("\n".join(tasks.table()["prompt"]))
    return name


@pytest.fixture
def tasks():
    rng = np.random.default_rng(0)
    return TREES.draw(400, rng, 31).renamed(rng, 12)


def test_the_file_that_it_trained_on_is_scored_on_the_rest(lyot, tasks):
    lyot_ray.train({**TINY, "task": lyot_ray.Files(train=written(tasks))})
    rest = int((~Split.TRAIN.holds(tasks)).sum())
    result = lyot("eval", RUN, "--tasks=tasks.txt", "--format=json")
    assert result.json()[0]["n"] == rest
    assert f"on the other {rest}" in result.err
    assert f"on {rest} tasks" in lyot("probe", RUN, "--tasks=tasks.txt").err
    seen = written(tasks[Split.TRAIN.holds(tasks)], "seen.txt")
    assert lyot("eval", RUN, "--tasks", seen).is_refusal("trained on all of seen.txt")
    written(Graphs.join([tasks, tasks[:1]])[:-2])  # what it trained on is no longer known
    assert lyot("eval", RUN, "--tasks=tasks.txt", "--format=json").json()[0]["n"] <= rest


@pytest.mark.parametrize("graphs", [None, 40])
def test_drawn_graphs_are_drawn_again_to_find_them(graphs):
    settings = {"data.train_graphs": graphs}
    row, data = lyot_ray.train(TINY | settings), RunData(tiny(settings))
    seen, new = next(data.epoch_tasks(row.epochs)), data.sampler.fresh(30, np.random.default_rng(5))
    with pytest.warns(LyotWarning, match="trained on 24 tasks"):
        scores = lyot_ray.load_model(row).evaluate(written(Graphs.join([seen, new])))
    assert scores.n["all"] == 30


@pytest.mark.parametrize(("length", "is_drawn"), [(2, True), (5, False)])
def test_a_long_runs_graphs_are_drawn_only_if_they_could_repeat(monkeypatch, length, is_drawn):
    settings = {"task.length": length, "model.n_positions": 80}
    model = lyot_ray.load_model(lyot_ray.train(TINY | settings))
    file = written(RunData(tiny(settings)).sampler.fresh(30, np.random.default_rng(5)))
    monkeypatch.setattr(seen, "QUICKLY_DRAWN", 0)
    monkeypatch.setattr(seen, "_found", found := {})
    model.evaluate(file)
    assert bool(found) == is_drawn


def test_a_small_evaluation_doesnt_replace_a_large_one():
    row = lyot_ray.train(TINY)
    for graphs in (500, 10, 10):
        lyot_ray.evaluate(row, settings={"data.test_graphs": graphs})
    assert sorted(lyot_ray.load("evaluations").dropna(subset="depth").n) == [10, 500]


@pytest.mark.parametrize("rule", ["lower", "deeper", "all"])
def test_a_probe_scores_the_stages_by_the_runs_own_rule(tasks, rule):
    settings = {"task": lyot_ray.Files(train=written(tasks)), "curriculum.budget": "depth"}
    row = lyot_ray.train({**TINY, **settings, "gate_rows": rule})
    stored = lyot_ray.load("metrics").set_index("metric").value["test/stage1/set_acc"]
    probed = lyot_ray.load_model(row).probe()["stages"].set_index(["stage", "metric"])
    assert probed.value["1", "set_acc"] == stored


@pytest.mark.parametrize("out", ["model", "model.pt"])
def test_an_export_names_its_files_without_their_places_and_answers_alike(tasks, tmp_path, out):
    parent = lyot_ray.train(TINY, sweep="parent")
    start = {"init.checkpoint": parent.checkpoint, "warmup": None}
    row = lyot_ray.train({**TINY, **start, "task": lyot_ray.Files(train=written(tasks))})
    (model := lyot_ray.load_model(row)).export(out)
    shallow = written(tasks[tasks.depth == 1], "shallow.txt")
    expected = model.predict(shallow)
    Path("tasks.txt").unlink()
    exported = lyot_ray.load_model(out)
    assert exported.settings["task"]["train"] == "tasks.txt"
    assert str(tmp_path) not in json.dumps(exported.settings)
    assert exported.predict(shallow).equals(expected)


@pytest.mark.slow
def test_nor_does_a_report_name_their_places(tasks, tmp_path):
    for arm, own in {"a": tasks, "b": tasks[1:]}.items():
        lyot_ray.train({**TINY, "task": lyot_ray.Files(train=written(own, f"{arm}.txt"))}, arm=arm)
    lyot_ray.report("python", "report")
    text = "".join(file.read_text() for file in Path("report").glob("*.[ht]*"))
    assert "b.txt" in text
    assert str(tmp_path) not in text


def test_a_changed_thought_is_refused_if_it_moves_the_scores(monkeypatch):
    def define(factor):
        class Scaled(lyot_ray.Thought):
            name = "scaled-later"

            def build(self, gpt2):
                return type("Module", (torch.nn.Module,), {"forward": lambda _, h: factor * h})()

        monkeypatch.setattr(lyot_ray.Thought, "replaced_classes", [])  # as in a new process
        return Scaled()

    row = lyot_ray.train({**TINY, "thought": define(1)})
    define(1.0)
    with pytest.warns(LyotWarning, match="has changed since"):
        assert lyot_ray.evaluate(row).acc.tolist() == [row.test_acc]
    define(-50)
    with pytest.raises(lyot_ray.InputError, match="restore the class"):
        lyot_ray.evaluate(row)
