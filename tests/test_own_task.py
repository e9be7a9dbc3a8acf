"""A user's task in every command, with every method."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from drivers import write_space
from helpers import ROOT, assert_same_tensors, losses, runs_by_arm
from transformers import AutoTokenizer
from word_tasks import SMALL, Ragged

import lyot_ray
from lyot_ray import InputError

METHODS = ["ring", "pause", "text", "replace", "remove", "codi"]
WHOLE = {**SMALL, "staging": "none", "steps_per_epoch": 15}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    for method in METHODS:
        settings = {**WHOLE, "task": Ragged(), "curriculum": method, "logging.keep_every": 1}
        lyot_ray.train(settings, arm=method, results=folder)
    return folder


def stored(results, method):
    run_id = runs_by_arm(results / "python").run_id[method]
    return lyot_ray.load("predictions", results=results).query(f"run_id == {run_id!r}")


@pytest.mark.parametrize("method", METHODS)
def test_training_eval_predict_and_answer_all_get_the_same_answers(results, method, lyot):
    run, table = f"python/{method}/0", stored(results, method)
    model = lyot_ray.load_model(run, results=results)
    assert model.answer(table.prompt) == table.prediction.tolist()
    assert model.answer(table.prompt.iloc[3]) == table.prediction.iloc[3]
    assert model.tasks(30).answer.tolist() == table.answer.tolist()
    accuracy = (table.prediction == table.answer).mean()
    assert runs_by_arm(results / "python").test_acc[method] == accuracy
    assert lyot_ray.evaluate(run, results=results).acc.tolist() == [accuracy]
    table.to_csv("tasks.csv")
    found = lyot("predict", run, "tasks.csv", "--results", results, "--format=json").json()
    assert [each["answer"] for each in found] == table.prediction.tolist()
    assert [each["probability"] for each in found] == pytest.approx(table.probability, rel=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_probe_shows_each_thought_beside_the_right_step(results, method, lyot):
    options = f"python/{method}/0", "--results", results, "--graphs=20"
    result = lyot("probe", *options, "--picture=lens.png")
    assert (result.code, Path("lens.png").exists()) == (0, True), result.err
    assert ("another prompt" in result.out) == (method in ("ring", "replace", "codi"))
    assert ("\nthought 1" in result.out) == (method != "remove")


@pytest.mark.parametrize("method", ["ring", "replace", "codi"])
def test_a_thought_can_be_swapped_for_another_prompts(results, method):
    model = lyot_ray.load_model(f"python/{method}/0", results=results)
    tasks = model.tasks(8)
    own, lens = model.thoughts(tasks.prompt), model.probabilities(tasks.prompt)
    assert lens.columns.tolist() == list(map(str, Ragged().words()))
    same = model.probabilities(tasks.prompt, patch={2: own[:, 1]})
    assert same.to_numpy() == pytest.approx(lens.to_numpy(), abs=1e-5)
    swapped = model.thoughts(tasks.prompt, patch={2: own[:, 1].roll(1, 0)})
    assert (swapped[:, 0].equal(own[:, 0]), swapped[:, 1].equal(own[:, 1].roll(1, 0))) == (
        True,
        True,
    )
    assert not swapped[:, 2].equal(own[:, 2])
    beside = model.lens(tasks.prompt[0]).axes[0].child_axes[0].get_yticklabels()
    assert beside[0].get_text().split()[0] == tasks.steps[0][0].split()[0]


@pytest.mark.slow
def test_tables_and_figures_have_the_tasks_own_chance(results, lyot):
    chance = stored(results, "ring").answer.value_counts(normalize=True).max()
    assert "Chance is 0.5" not in lyot("compare", "--results", results).out
    assert lyot("compare", "--results", results, "--stages").code == 0
    longer = lyot("eval", "python/*/0", "--results", results, "--set=task.size=5")
    assert "ragged(size=5)" in longer.out, longer.err
    assert lyot_ray.evaluate("python/ring/0", results=results).chance.tolist() == [chance]
    assert (
        "generalisation"
        in lyot_ray.report("python", "report", results=results).with_name("figures.tex").read_text()
    )


def test_a_longer_task_gets_a_thought_for_each_step():
    run = lyot_ray.train({**SMALL, "task": lyot_ray.DigitSum(length=3)})
    (found,) = lyot_ray.evaluate(run, lyot_ray.DigitSum(length=7)).itertuples()
    assert (found.thoughts_used, found.n, found.untrained_ids) == (7, 30, 0)
    for other, words in [(lyot_ray.Star(), "can't read the graphs"), (Ragged(), "isn't among")]:
        with pytest.raises(InputError, match=words):
            lyot_ray.evaluate(run, other)
    with pytest.raises(InputError, match="needs a graph task"):
        lyot_ray.evaluate(run, halt=True)


SAVED = {
    "lines.txt": b"{ 1 2 -> { 1\n\n3  4 -> 3\n",
    "windows.txt": "{ 1 2 -> { 1\r\n3\t4 -> 3".encode("utf-16"),
    "excel.csv": "Prompt;Answer\r\n{ 1 2;{ 1\r\n3 4;3.0\r\n".encode("utf-8-sig"),
    "lines.jsonl": b'{"prompt": "{ 1 2", "answer": "{ 1"}\n{"prompt": [3, 4], "answer": 3.0}\n',
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_gives_the_same_tasks_however_it_is_saved(results, name):
    Path(name).write_bytes(SAVED[name])
    model = lyot_ray.load_model("python/ring/0", results=results)
    found = model.predict(name)
    assert found.target.tolist() == ["{ 1", "3"]
    assert found.answer.tolist() == model.answer(["{ 1 2", "3 4"])


def test_eval_on_a_file_needs_answers_and_leaves_out_what_was_trained_on(results):
    model = lyot_ray.load_model("python/ring/0", results=results)
    for text, words in [
        ("1 2\n1 nine\n", "line 2: 'nine' isn't"),
        ("1 2\n", "task 1 has no answer"),
    ]:
        Path("bad.txt").write_text(text)
        with pytest.raises(InputError, match=words):
            model.evaluate("bad.txt")
    Path("pairs.txt").write_text("".join(f"{a} {b} -> {a}\n" for a in range(8) for b in range(8)))
    with pytest.warns(match="trained on .* tasks of pairs.txt"):
        assert 8 < model.evaluate("pairs.txt").n["all"] < 64


@pytest.mark.slow
def test_an_export_answers_alike_where_the_tasks_class_is_unknown(results):
    table = stored(results, "replace")
    lyot_ray.load_model("python/replace/0", results=results).export("model")
    assert AutoTokenizer.from_pretrained("model")("{ | 0").input_ids == [0, 1, 4]
    table.to_parquet("tasks.parquet")
    command = [
        sys.executable,
        "-m",
        "lyot_ray",
        "predict",
        "model",
        "tasks.parquet",
        "--format=json",
    ]
    found = json.loads(subprocess.check_output(command))
    assert [each["answer"] for each in found] == table.prediction.tolist()


def test_a_fork_repeats_its_parent_and_needs_its_words(results):
    shutil.copytree(results, "results")
    settings = {**WHOLE, "task": Ragged(), "curriculum": "codi", "fork": "python/codi/0@1"}
    fork = lyot_ray.train(settings, sweep="forks")
    assert_same_tensors(fork.checkpoint, runs_by_arm(results / "python").checkpoint["codi"])
    for start in ({}, {"fork": None, "init.checkpoint": "python/codi/0"}):
        with pytest.raises(InputError, match="a task of other words"):
            lyot_ray.train({**settings, "task": "digit-sum", **start}, sweep="forks")


@pytest.mark.slow
def test_it_trains_on_two_workers_with_a_metric(tune, tmp_path):
    shutil.copy(ROOT / "tests/support/word_tasks.py", tmp_path)
    base = "{**SMALL, 'task': Ragged(), 'metrics': [Norm()], 'workers': 2}"
    arms = {method: {"curriculum": method} for method in ("ring", "replace", "codi")}
    write_space(tmp_path, f"base={base}, arms={arms}", "from word_tasks import *")
    assert (result := tune().finish()).code == 0, result.err
    rows = runs_by_arm(tmp_path / "results/space")
    assert len(lyot_ray.load("metrics").query("metric == 'custom/norm'")) == 6
    for method in ("ring", "replace"):
        alone = lyot_ray.train({**SMALL, "task": Ragged(), "curriculum": method})
        expected = pytest.approx(losses(Path("results/python"), alone.run_id), rel=1e-5)
        assert losses(Path("results/space"), rows.run_id[method]) == expected
