"""`lyot eval`, and the table that it keeps."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import TINY

import lyot_ray

TASKS = """\
<eos> 0 1 | 2 3 [Q] 1 3 [R] 0
<eos> 0 1 | 1 4 | 2 3 | 3 25 [Q] 25 4 [R] 0
<eos> 0 1 | 1 4 | 2 3 | 3 5 [Q] 4 5 [R] 2 <L>
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Long enough that it names nodes, so that its scores depend on the graphs."""
    results = tmp_path_factory.mktemp("eval")
    settings = {**TINY, "steps_per_epoch": 20, "optimizer.lr": 0.01, "data.test_graphs": 200}
    return results, [lyot_ray.train({**settings, "seed": s}, results=results) for s in range(2)]


@pytest.fixture
def runs(trained):
    shutil.copytree(trained[0], "results")
    return trained[1]


def test_on_its_own_graphs_a_run_has_its_test_score(runs, lyot):
    result = lyot("eval", "python/default/*", "--format", "json")
    found = [(each["run_id"], each["acc"], each["n"]) for each in result.json()]
    assert found == [(run.run_id, run.test_acc, 200) for run in runs]
    assert 0 < runs[0].test_acc != runs[1].test_acc
    assert "warning" not in result.err


def test_other_graphs_warn_of_what_training_never_reached(runs, lyot):
    result = lyot("eval", runs[0].run_id, "--set", "task.length=3", "--format", "json")
    (found,) = result.json()
    assert (found["untrained_ids"], found["untrained_positions"]) == (14 - 10, 45 - 32)
    assert "4 of these graphs' node ids" in result.err
    assert "last 13 of these prompts' positions" in result.err
    with pytest.warns(UserWarning, match="never reached"):
        frame = lyot_ray.load_model(runs[0]).evaluate(lyot_ray.Star(length=3))
    assert (frame.acc["all"], frame.n[3]) == (found["acc"], 200)


def test_smaller_graphs_use_all_the_ids_that_it_trained_on(runs):
    (found,) = lyot_ray.evaluate(runs[0], lyot_ray.Chain(length=2)).itertuples()
    assert (found.tasks, found.n, found.untrained_ids) == ("chain(length=2) on 10 ids", 200, 0)


def test_a_run_that_stayed_at_stage_0_never_reached_the_last_positions(lyot):
    row = lyot_ray.train({**TINY, "staging": "revisit", "max_epochs": 1})
    assert "last 2 of these prompts' positions" in lyot("eval", row.run_id).err


def test_a_file_is_scored_by_depth_as_predict_answers_it(runs, lyot):
    Path("tasks.txt").write_text(TASKS + "\n".join(lyot_ray.load("predictions").prompt))
    model, scores = lyot_ray.load_model(runs[0]), set()
    for thoughts in (None, 0, 4):
        options = [] if thoughts is None else ["--thoughts", thoughts]
        result = lyot("eval", runs[0].run_id, "--tasks", "tasks.txt", *options, "--format", "json")
        (found,), answers = result.json(), model.predict("tasks.txt", thoughts)
        assert found["acc"] == (answers.answer == answers.target).mean()
        assert [(each["depth"], each["n"]) for each in found["by_depth"]] == [(1, 1), (2, 402)]
        assert found["untrained_ids"] == 1
        scores.add(answers.probability.sum())
    assert len(scores) == 3
    assert model.predict("tasks.txt").thoughts[:3].tolist() == [1, 2, 1]


def test_a_file_is_named_by_its_tasks_however_it_is_saved(runs, lyot):
    def name_of(text, encoding):
        Path("tasks.txt").write_bytes(text.encode(encoding))
        result = lyot("eval", runs[0].run_id, "--tasks", "tasks.txt", "--format", "json")
        return result.json()[0]["tasks"]

    clean = name_of(TASKS, "utf-8")
    assert name_of(TASKS.replace("\n", "\r\n") + "\r\n", "utf-8-sig") == clean
    assert name_of(TASKS * 2, "utf-8") != clean
    assert lyot_ray.load("evaluations").tasks.nunique() == 2


def test_each_evaluation_is_stored_once_and_drawn_across_seeds(runs, lyot):
    tree = "--set", "task=tree", "--set", "task.nodes=10", "--set", "task.max_depth=3"
    for options in (tree, tree, ("--thoughts", 1)):
        found = lyot("eval", "python/*/*", *options, "--format", "json").json()
    stored = pd.read_parquet("results/python/evaluations")
    assert len(stored) == 2 * (3 + 2)
    whole = stored[stored.depth.isna() & (stored.thoughts == 1)].set_index("run_id")
    assert whole.acc.to_dict() == {each["run_id"]: each["acc"] for each in found}
    file = next(Path("results/python/evaluations").iterdir())
    shutil.copy(file, file.with_stem(f"{file.stem} 2"))
    assert len(lyot_ray.load("evaluations")) == len(stored)

    lyot_ray.report("python", "out")
    line = next(
        t for t in Path("out/evaluations.tex").read_text().splitlines() if "1 thoughts" in t
    )
    assert f"all & default & 2/2 & {whole.acc.mean():.3f}" in line
    assert Path("out/generalisation.pdf").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--set", "loss=set"], "can't change once a run is trained"),
        (["--set", "task.lenght=3"], "did you mean 'task.length'"),
        (["--set", "task.length=8"], "34 nodes"),
        (["--set", "task.length=5"], "positions"),
        (["--set", "data.id_pool=5"], "from 10 to 31"),
        (["--thoughts", "50"], "positions"),
        (["--thoughts", str(10**30)], "from 0 to 63"),
        (["--tasks", "absent.txt"], "no such file"),
        (["--tasks", "absent.txt", "--set", "task.length=1"], "not from both"),
    ],
)
def test_bad_input_is_refused_before_anything_is_stored(runs, lyot, options, words):
    assert lyot("eval", "python/*/*", *options).is_refusal(words)
    assert not Path("results/python/evaluations").exists()


def test_many_depths_are_each_shown_whole(lyot):
    ends = [(depth, 16 + depth) for depth in range(1, 13)]
    lines = [
        " | ".join(f"{start + hop} {start + hop + 1}" for start in (0, 16) for hop in range(depth))
        for depth, _ in ends
    ]
    Path("deep.txt").write_text(
        "".join(
            f"<eos> {edges} [Q] {a} {b} [R] 0\n" for edges, (a, b) in zip(lines, ends, strict=True)
        )
    )
    run = lyot_ray.train({**TINY, "model.n_positions": 128, "max_epochs": 1}, sweep="roomy")
    printed = lyot("eval", run.run_id, "--tasks", "deep.txt").out
    tables = [each for each in printed.split("\n\n") if each.startswith("Accuracy by depth")]
    headings = [word for each in tables for word in each.splitlines()[1].split()[3:]]
    assert headings == [str(depth) for depth, _ in ends]
    assert len(re.findall(r"[01]\.\d\d\b", " ".join(tables))) == len(ends)
