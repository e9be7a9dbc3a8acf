"""A user's class takes precedence over a built-in of its name, and neither passes for the other."""

import json
import subprocess
import sys

import pytest
from helpers import TINY

import lyot_ray
from lyot_ray import Method, Staging, Star, Task
from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.config.resolve import recorded_config, resolve
from lyot_ray.methods.labelled import Ball, Ring


@pytest.fixture
def forget_classes(monkeypatch):
    """Call it to be as a process that never loaded the test's own classes."""
    jobs = Method, Task, Staging
    before = {job: (dict(job.choices), list(job.replaced_classes)) for job in jobs}

    def forget():
        for job, (choices, replaced) in before.items():
            monkeypatch.setattr(job, "choices", dict(choices))
            monkeypatch.setattr(job, "replaced_classes", list(replaced))

    forget()
    return forget


def own_ball():
    class MyBall(Ring):
        name = "ball"

    return MyBall


def test_a_default_stays_the_built_in_until_its_name_is_given(forget_classes):
    class MyRing(Ring):
        name = "ring"

    class MyClock(Staging):
        name = "clock"

        def next_stage(self, history, last_stage):
            return 0

    assert type(resolve("laptop", {"curriculum.budget": "most"}).curriculum) is Ring
    named = resolve("laptop", {"curriculum": "ring", "staging": "clock"})
    assert (type(named.curriculum), type(named.staging)) == (MyRing, MyClock)
    repeated = resolve("laptop", {"curriculum.source": named.curriculum.source()})
    assert type(repeated.curriculum) is MyRing


def test_the_name_chooses_the_users_class_and_each_keeps_its_id(forget_classes):
    ours = resolve("laptop", {"curriculum": "ball"})
    kind = own_ball()
    theirs = resolve("laptop", {"curriculum": "ball"})
    assert theirs.run_id != ours.run_id
    for config, expected in ((ours, Ball), (theirs, kind)):
        on_a_worker = recorded_config(json.loads(json.dumps(config.settings())))
        assert (type(on_a_worker.curriculum), on_a_worker.run_id) == (expected, config.run_id)


def test_it_does_so_when_the_built_in_is_imported_later():
    code = (
        "from lyot_ray import Star\n"
        "class Mine(Star): name = 'twin-dag'\n"
        "from lyot_ray.config.resolve import resolve\n"
        "print(type(resolve('laptop', {'task': 'twin-dag'}).task).__name__)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "Mine\n"


def test_a_checkpoint_is_never_read_with_the_others_class(forget_classes, lyot):
    ours = lyot_ray.train({**TINY, "curriculum": "ball", "max_epochs": 3})
    kind = own_ball()

    class Spokes(Star):
        name = "uniform-tree"

    own = {"curriculum": "ball", "task": Spokes(arms=2, length=2), "max_epochs": 3}
    theirs = lyot_ray.train({**TINY, **own})
    assert type(TrainedModel.load(ours.checkpoint).curriculum) is Ball
    model = TrainedModel.load(theirs.checkpoint)
    assert (type(model.curriculum), type(model.task)) == (kind, Spokes)
    assert lyot("eval", theirs.run_id, "--format", "json").json()[0]["acc"] == theirs.test_acc

    forget_classes()
    model = TrainedModel.load(theirs.checkpoint)
    assert model.task is None
    with pytest.raises(lyot_ray.InputError, match=r"unknown curriculum 'ball'.*--space"):
        _ = model.curriculum
    assert lyot("eval", theirs.run_id).is_refusal("--space")
