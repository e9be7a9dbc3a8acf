"""Changed code never passes for a stored run, and an unchanged experiment goes on."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, losses, tiny
from value_cases import HEADER, loss_code

import lyot_ray
from lyot_ray import InputError, Metric
from lyot_ray.config.losses import CrossEntropy
from lyot_ray.config.run_config import RunConfig
from lyot_ray.store.reading import read_runs
from lyot_ray.sweep.planning.space import load_space
from lyot_ray.sweep.rules.observer import RunObserver
from lyot_ray.training.run import execute

QUICK = {**TINY, "warmup": None, "max_epochs": 2}
CE = "-log_probs.gather(-1, label[..., None])[..., 0]"
FROM_A_FILE = f"float(Path('w.txt').read_text()) * {CE}"


@pytest.fixture(autouse=True)
def _fresh_imports(monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.setattr("ray.init", None)
    yield
    forget_lab()


def forget_lab():
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]


def train(settings=None, **options):
    return lyot_ray.train({**QUICK, **(settings or {})}, **options)


def own_loss(result, before=""):
    space = f"space = SearchSpace(base=dict({QUICK}, loss=Mine()))"
    Path("space.py").write_text(HEADER + loss_code(before, result) + space)
    forget_lab()
    return {"loss": load_space(Path("space.py").absolute()).base["loss"]}


def scale_ce(monkeypatch, factor):
    usual = CrossEntropy.__call__
    monkeypatch.setattr(CrossEntropy, "__call__", lambda *given: factor * usual(*given))


@pytest.mark.parametrize("has_init", [True, False])
@pytest.mark.parametrize(
    ("before", "result"),
    [
        ("def w():\n    from lab.maths import w\n    return w", f"w() * {CE}"),
        ("def w():\n    import lab.maths\n    return lab.maths.w", f"w() * {CE}"),
        ("from lab.maths import w", f"w * {CE}"),
    ],
)
def test_an_edit_within_a_package_makes_a_new_run(before, result, has_init):
    Path("lab").mkdir()
    if has_init:
        Path("lab/__init__.py").touch()

    def run_id(text):
        Path("lab/maths.py").write_text(text)
        return tiny(own_loss(result, before)).run_id

    assert run_id("w = 1") == run_id("w = 1  # a comment\nother = 2") != run_id("w = 100")


def test_a_file_that_a_loss_reads_is_guarded_until_the_user_vouches(lyot):
    Path("w.txt").write_text("1")
    loss = own_loss(FROM_A_FILE)
    row, tune = train(loss), ("tune", "space.py", "--name=python")
    assert "Nothing is left to train" in lyot(*tune).err
    Path("w.txt").write_text("1.01")
    for more in ({}, {"max_epochs": 3}, {"seed": 1}, {"staging.epochs_per_stage": 2}):
        with pytest.raises(InputError, match=f"python/{row.run_id}.*loss at the first stage"):
            train(loss | more)
    for options in ((), ("--dry-run",)):
        assert lyot(*tune, *options).is_refusal("another name", f"--vouch python/{row.run_id}")
    assert lyot_ray.load().heartbeat.tolist() == [row.heartbeat]
    assert train(loss, sweep="anew").run_id == row.run_id

    assert lyot(*tune, f"--vouch=python/{row.run_id}").code == 0
    assert train(loss | {"max_epochs": 3}).trained_steps == 9


def test_a_worker_refuses_code_that_changed_during_its_sweep(folder):
    Path("w.txt").write_text("1")
    row = train(own_loss(FROM_A_FILE), sweep="sweep")
    Path("w.txt").write_text("2")
    config = RunConfig.model_validate(json.loads(row.config) | {"max_epochs": 3})
    with pytest.raises(InputError, match="computed something else"):
        execute(config, folder, row, RunObserver(config, folder, row.run_id))
    assert read_runs(folder) == [row]


def test_a_change_in_the_package_is_refused_and_every_version_is_kept(monkeypatch):
    first = train()
    monkeypatch.setattr("lyot_ray.sweep.planning.rows.code_version", lambda: "0.2.0+next")
    assert train({"max_epochs": 3}).code_version == f"{first.code_version}, then 0.2.0+next"
    scale_ce(monkeypatch, -1)
    for more in ({"max_epochs": 4}, {"seed": 1}):
        with pytest.raises(InputError, match="computed something else"):
            train(more)


def test_a_run_that_never_trained_holds_nothing_back(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("lyot_ray.training.loop.Trainer._train_epoch", None)
        with pytest.raises(TypeError):
            train()
    scale_ce(monkeypatch, 2)
    assert train().epochs == 2


def test_an_edited_class_goes_on_with_all_the_seeds_that_are_vouched_for():
    rows = [train(own_loss(CE) | {"seed": seed}) for seed in (0, 1)]
    edited = own_loss(f"1.0 * {CE}")
    with pytest.raises(InputError, match="other settings"):
        train(edited | {"uniform_prob": 0}, vouch=rows[0])
    assert train(edited | {"max_epochs": 3}, vouch=rows[0]).run_id == rows[0].run_id
    other = train(edited | {"seed": 1})
    assert (other.run_id, other.trained_steps) == (rows[1].run_id, 6)
    assert json.loads(rows[1].config)["loss"]["source"] in other.code_version
    assert len(lyot_ray.load()) == 2


def test_an_alias_and_a_fraction_in_the_environment_each_make_a_new_run():
    def run_id(before, weight):
        os.environ["W"] = weight
        return tiny(own_loss("Act()(eval(os.environ['W']) * log_probs)[..., 0]", before)).run_id

    relu, tanh = (f"from torch.nn import {name} as Act" for name in ("ReLU", "Tanh"))
    assert len({run_id(relu, "1/2"), run_id(tanh, "1/2"), run_id(relu, "1/3")}) == 3


def test_a_class_that_fills_its_own_log_is_still_the_same():
    loss = own_loss(f"SEEN.append(1) or {CE}", "SEEN = []")
    assert train(loss).run_id == train(loss | {"max_epochs": 3}).run_id


def test_a_task_file_is_the_same_however_it_is_saved():
    config, rng = tiny(), np.random.default_rng(0)
    tasks = config.task.draw(200, rng, 31).renamed(rng, 10)
    lines = tasks.table()["prompt"]
    Path("tasks.txt").write_text("\n".join(lines))
    row = train(files := {"task": lyot_ray.Files(train="tasks.txt")})
    Path("tasks.txt").write_bytes("\r\n".join(lines).encode("utf-16"))
    assert lyot_ray.evaluate(row).acc[0] == row.test_acc
    assert train(files | {"max_epochs": 3}).run_id == row.run_id
    Path("tasks.txt").write_text("\n".join(lines[1:]))
    with pytest.raises(InputError, match="has changed since the run"):
        lyot_ray.evaluate(row)


@pytest.mark.parametrize("start", [{"init.checkpoint": "p/default/0"}, {"fork": "p/default/0@1"}])
def test_a_run_that_has_begun_needs_no_parent(start, lyot):
    train(sweep="p")
    whole, child = train(start | {"max_epochs": 4}, sweep="whole"), train(start)
    train({"max_epochs": 6}, sweep="p")
    assert train(start | {"max_epochs": 3}).run_id == child.run_id
    shutil.rmtree("results/p")
    assert "continue from epoch 3" in lyot(
        "tune", "results/python", "--set=max_epochs=4", "--dry-run"
    ).out.replace("\n", " ")
    assert train(start | {"max_epochs": 4}).run_id == child.run_id
    assert losses(Path("results/python"), child.run_id) == losses(
        Path("results/whole"), whole.run_id
    )
    with pytest.raises(InputError, match=r"gone|isn't in"):
        train(start | {"seed": 1})


def test_a_new_config_or_other_weights_dont_take_an_old_start():
    train(sweep="p")
    first = train(start := {"init.checkpoint": "p/default/0"})
    train({"max_epochs": 3}, sweep="p")
    assert "epoch-0003" in train(start | {"loss": "set"}).config
    shutil.rmtree("results/p")
    train({"loss": "uniform"}, sweep="p")
    assert train(start).run_id != first.run_id


def test_a_sweeps_folder_goes_on_with_its_stall_options(lyot):
    train({"stall.epochs": 50})
    (run,) = lyot("tune", "results/python", "--dry-run", "--format=json").json()
    assert (run["action"], run["config"]["stall"]["epochs"]) == ("keep (exhausted)", 50)


def test_a_metric_keeps_its_meaning_along_a_curve():
    class Constant(Metric):
        name = "constant"
        value: float = 1.0

        def __call__(self, model):
            return self.value

    train({"max_epochs": 1})
    row = train({"metrics": [Constant()]})
    for more in ({"max_epochs": 3}, {"seed": 1}):
        with pytest.raises(InputError, match="measured constant with other code or options"):
            train({"metrics": [Constant(value=2)], **more})
    train({"max_epochs": 3})
    with pytest.raises(InputError, match="measured constant"):
        train({"metrics": [Constant(value=2)], "max_epochs": 4})
    assert train({"metrics": [Constant()], "max_epochs": 4}, vouch=row).epochs == 4


@pytest.mark.parametrize(
    "idle",
    [
        {"gate_rows": "all"},
        {"shuffle_nodes": True},
        {"data.id_pool": 10},
        {"optimizer.decay_to": 0.5},
        {"backprop_passes": 3},
    ],
    ids=str,
)
def test_a_setting_that_cant_affect_a_run_continues_it(idle):
    usual = {"staging": {"name": "threshold", "threshold": 0.01}, "optimizer.decay_steps": None}
    usual |= {"max_epochs": 6}
    rows = train(usual), train(usual | idle, sweep="other")
    first, second = (torch.tensor(losses(Path("results", r.sweep), r.run_id)) for r in rows)
    assert (rows[0].run_id, rows[0].stage) == (rows[1].run_id, rows[1].stage)
    assert first.equal(second)


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ({"task": lyot_ray.Tree(nodes=12)}, {"gate_rows": "all"}),
        ({"data.train_graphs": 40}, {"shuffle_nodes": True}),
        ({}, {"data.id_pool": 11}),
        ({}, {"optimizer.decay_to": 0.5}),
        ({}, {"backprop_passes": 2}),
    ],
    ids=str,
)
def test_the_same_setting_counts_where_it_can(usual, other):
    assert tiny(usual).run_id != tiny(usual, other).run_id
