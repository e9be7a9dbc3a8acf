"""`eval` with several numbers of thoughts, and with halting."""

import shutil
from pathlib import Path

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from helpers import TINY

import lyot_ray
from lyot_ray.errors import LyotWarning
from lyot_ray.probes import halting
from lyot_ray.probes.held_out import HeldOut

TREES = {**TINY, "task": lyot_ray.Tree(nodes=14, min_depth=1, max_depth=2), "warmup.length": 50}
DEEPER = "--set=task.max_depth=4"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    results = tmp_path_factory.mktemp("results")
    for arm in ("latch", "ring", "text"):
        budget = {"curriculum.budget": "most" if arm == "latch" else "depth"}
        lyot_ray.train({**TREES, "curriculum": arm, **budget}, sweep="s", arm=arm, results=results)
    return results


@pytest.fixture(autouse=True)
def _store(trained):
    shutil.copytree(trained, "results")


def test_eval_says_how_many_thoughts_it_gave_and_warns_of_too_few(lyot):
    shown = lyot("eval", "s/*/0", DEEPER, "--format=markdown")
    cells = [[cell.strip() for cell in line.split("|")] for line in shown.out.splitlines()]
    given = {row[1]: row[3] for row in cells if len(row) > 3 and row[2] == "0"}
    assert given == {"latch": "2", "ring": "1-4", "text": "none"}
    assert "the 2 thought(s) that it trained with" in shown.err
    assert "--thoughts 4" in shown.err
    assert "warning" not in lyot("eval", "s/latch/0").err + lyot("eval", "s/ring/0", DEEPER).err
    with pytest.warns(LyotWarning, match="depth 3 takes 3"):
        lyot_ray.load_model("s/latch/0").answer("<eos> 0 1 | 1 2 | 2 3 | 4 5 [Q] 3 5 [R] 0")


def test_each_number_of_thoughts_is_scored_stored_and_drawn(lyot):
    asked = "s/latch/0", "s/ring/0", DEEPER, "--thoughts=2", "--thoughts=6", "--thoughts=2"
    both = lyot("eval", *asked, "--format=json").json()
    assert [(each["thoughts"], each["thoughts_used"]) for each in both] == [(2, 2), (6, 6)] * 2
    assert lyot("eval", "s/latch/0", DEEPER, "--thoughts=6", "--format=json").json() == [both[1]]
    assert "Mean thoughts used" in lyot("eval", *asked, "--halt").out
    stored = lyot_ray.load("evaluations")
    assert len(stored) == 2 * 2 * 2 * 5
    assert set(stored[stored.depth_trained.eq(True)].depth) == {1, 2}
    assert lyot("report", "--sweep=s", "--out=report").code == 0
    assert {"depth", "halting", "generalisation"} < {f.stem for f in Path("report").glob("*.pdf")}


def test_a_task_halts_at_its_first_sure_candidate_and_takes_that_answer(monkeypatch):
    model = lyot_ray.load_model("s/latch/0")._trained
    tasks = HeldOut.of_settings(model, {}).given.tasks[:4]
    target, distractor, root = tasks.target, tasks.distractor, tasks.root
    named = np.array(
        [[root[0], target[0], distractor[0], root[0]], [distractor[1], *[target[1]] * 3]]
    )
    named = np.vstack([named, [*[root[2]] * 3, target[2]], [target[3]] * 3 + [root[3]]])
    logits = 20 * torch.eye(len(model.vocabulary))[named]
    logits[3] /= 5  # likeliest, but not sure
    monkeypatch.setattr(halting, "states_and_thoughts", lambda *_: (logits, None))
    model.backbone.causal_lm.lm_head = torch.nn.Identity()
    answers, used = halting.halted_answers(model, tasks, 3, 0.9)
    assert answers.tolist() == [target[0], distractor[1], target[2], root[3]]
    assert used.tolist() == [2, 1, 3, 3]


def test_a_model_that_never_halts_answers_as_with_all_its_thoughts():
    model = lyot_ray.load_model("s/ring/0")
    halted, fixed = model.evaluate(halt=1), model.evaluate(thoughts=[2])
    columns = ["acc", "no_candidate", "thoughts_used"]
    assert halted[columns].equals(fixed[columns])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["s/*/0", "--halt"], "no thought to halt at"),
        (["s/ring/0", "--confidence=0.5"], "over 0.5"),
        (["s/ring/0", "--thoughts=2", "--thoughts=40"], "positions"),
    ],
)
def test_bad_input_is_refused_before_anything_is_stored(lyot, options, words):
    assert lyot("eval", *options).is_refusal(words)
    assert not Path("results/s/evaluations").exists()


@pytest.mark.slow
def test_an_earlier_releases_evaluation_gains_the_new_columns_beside_a_new_one():
    lyot_ray.evaluate("s/ring/0")
    (file,) = Path("results/s/evaluations").iterdir()
    pq.write_table(
        pq.read_table(file).drop_columns(["halt", "thoughts_used", "depth_trained"]), file
    )
    lyot_ray.report("s", "report")
    lyot_ray.evaluate("s/ring/0", halt=True)
    found = duckdb.sql("SELECT count(halt), count(*) FROM 'results/s/evaluations/*.parquet'")
    assert found.fetchall() == [(3, 6)]
