"""A command answers about what it was asked, or says that it doesn't."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import EVERY_EPOCH_SAVED, TINY, example_of, folder_at, loss_at, stored_run, tiny

import lyot_ray
from lyot_ray.errors import LyotWarning
from lyot_ray.training.ranks import is_a_lost_peer
from lyot_ray.training.state import RunState

RUN = "python/default/0"


def test_a_missing_last_checkpoint_is_named(lyot):
    row = lyot_ray.train({**TINY, **EVERY_EPOCH_SAVED})
    Path(row.checkpoint).unlink()
    Path("tasks.txt").write_text("<eos> 0 1 | 2 3 [Q] 1 3 [R] 0")
    for command in [
        ("eval", RUN),
        ("predict", RUN, "tasks.txt"),
        ("predict", Path(row.checkpoint).parent, "tasks.txt"),
        ("export", RUN, "--out=model"),
    ]:
        result = lyot(*command)
        assert (result.code, result.err.count("reached epoch 4")) == (0, 1)
        assert "is of epoch 3" in result.err


def test_a_changed_task_file_isnt_the_test_split(lyot):
    tasks = lyot_ray.Star(arms=2, length=2).draw(400, rng := np.random.default_rng(0), 31)
    tasks = tasks.renamed(rng, 12)
    columns = (tasks.edges, tasks.root, tasks.target, tasks.distractor)
    keys = ("edges", "root", "target", "neg_target")
    rows = zip(*(column.tolist() for column in columns), strict=True)
    lines = [json.dumps(dict(zip(keys, row, strict=True))) for row in rows]
    Path("t.jsonl").write_text("\n".join(lines))
    lyot_ray.train({**TINY, "task": lyot_ray.Files(train="t.jsonl"), "max_epochs": 1})
    repeat = [*shlex.split(lyot_ray.describe(RUN)["command"])[1:], "--dry-run"]
    assert lyot("eval", RUN).code == 0
    Path("t.jsonl").write_text("\n".join(lines[100:]))
    for command in ("eval", "probe"):
        assert lyot(command, RUN).is_refusal("t.jsonl has changed", "--tasks")
    assert lyot(*repeat).is_refusal("t.jsonl has changed")
    assert lyot("eval", RUN, "--tasks=t.jsonl").code == 0


def test_starting_without_a_checkpoints_thought_warns_and_so_does_deleting_it(lyot):
    parent = lyot_ray.train({**TINY, "thought": "projected", "max_epochs": 1})
    with pytest.warns(LyotWarning, match="drops the thought 'projected'.*learned weights"):
        child = lyot_ray.train({**TINY, "init.checkpoint": RUN, "max_epochs": 1}, sweep="other")
    folder_at("results", "other").write_queue([replace(child, run_id="0" * 12, seed=1, epochs=0)])
    result = lyot("rm", parent.run_id, "--checkpoints", "--yes")
    assert child.run_id not in result.err  # it has begun
    assert f"other/default/1 ({'0' * 12}) starts from a checkpoint of {RUN}" in result.err


def test_a_loss_gets_every_true_state_however_gradients_are_cut():
    code = example_of("docs/extending.md", "Distinct")
    exec(code, names := {"__name__": "notebook"})

    def loss(passes):
        settings = {"task.length": 4, "stage_mixing": "sampled", "backprop_passes": passes}
        config = tiny(settings, {"loss": names["Distinct"]()})
        return loss_at(RunState.initial(config), stage=4)

    torch.testing.assert_close(loss(2), loss(None))


def test_values_that_differ_by_rounding_are_one_config(lyot, folder):
    stored = stored_run(folder, "default", 0, 0.5, {"uniform_prob": 0.1 + 0.2})
    options = ("--name=sweep", "--set=uniform_prob=0.3", "--dry-run", "--format=json")
    assert [run["run_id"] for run in json.loads(lyot("tune", "single", *options).out)] == [
        stored.run_id
    ]


@pytest.mark.parametrize("key", ["warmup.batch_size", "batch_size", "hardware.threads"])
def test_a_size_that_no_machine_has_is_refused(lyot, key):
    assert lyot("tune", "single", f"--set={key}=1000000000", "--dry-run").is_refusal(key)


def test_only_gloos_own_errors_mean_a_lost_peer():
    closed = "[/pytorch/third_party/gloo/gloo/transport/tcp/pair.cc:547] Connection closed by peer"
    assert is_a_lost_peer(RuntimeError(closed))
    assert not is_a_lost_peer(RuntimeError("can't open /data/igloo/weights"))
    assert not is_a_lost_peer(FileNotFoundError("/data/gloo"))
