"""Forks, and the checkpoints that are kept for them."""

import shlex
import shutil
from pathlib import Path

import pytest
from helpers import (
    CARD_LIKE,
    EVERY_EPOCH_SAVED,
    TINY,
    assert_same_tensors,
    folder_at,
    losses,
    read_table,
    tiny,
    train_on_laptop,
)

import lyot_ray
from lyot_ray.records import EpochRecord, Score
from lyot_ray.store.folder import by_epoch
from lyot_ray.training.endings import stalled

KEPT = {**TINY, "logging.keep_every": 2, "max_epochs": 7}
STORE, PARENT = Path("results/python"), "python/default/0"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train_on_laptop(KEPT, results=tmp_path_factory.mktemp("results"))


@pytest.fixture
def parent(trained):
    shutil.copytree(Path(trained.checkpoint).parents[3], "results")
    return trained


def fork(settings=None, at=2):
    return train_on_laptop({**KEPT, "fork": f"{PARENT}@{at}", **(settings or {})}, arm="fork")


def kept(row):
    return set(by_epoch(folder_at("results", row.sweep).checkpoints(row.run_id)))


@pytest.mark.parametrize("recipe", [{}, CARD_LIKE, {"thought": "projected"}], ids=len)
def test_with_nothing_changed_it_has_its_parents_bits(recipe):
    whole, child = train_on_laptop({**KEPT, **recipe}), fork(recipe)
    assert child.run_id != whole.run_id
    assert (child.steps, child.trained_steps, child.test_acc) == (21, 15, whole.test_acc)
    assert losses(STORE, child.run_id) == losses(STORE, whole.run_id)
    assert_same_tensors(child.checkpoint, whole.checkpoint)


def test_it_parts_from_its_parent_and_the_table_says_so(parent, lyot):
    child = fork({"loss": "set", "steps_per_epoch": 5})
    metrics = read_table(STORE, "metrics").query(f"run_id == '{child.run_id}' and epoch > 0")
    assert sorted(set(metrics.step)) == [3, 6, 11, 16, 21, 26, 31]
    assert lyot_ray.describe(PARENT, child.run_id)["part_at_epoch"] == 3
    train_on_laptop({**TINY, "init.checkpoint": f"{PARENT}@2"}, arm="restart")
    notes = " ".join(lyot_ray.compare().attrs["notes"])
    assert f"fork, from {parent.run_id} at epoch 2" in notes
    assert "steps aren't counted: restart" in notes
    command = shlex.split(lyot_ray.describe(child.run_id)["command"])[1:]
    (again,) = lyot(*command, "--dry-run", "--format=json").json()
    assert (again["run_id"], again["action"]) == (child.run_id, "fork at epoch 2")


def test_its_id_follows_the_parent_and_the_epoch_but_not_their_names(parent, lyot):
    def run_id(name):
        options = [f"--set={key}={value!r}" for key, value in KEPT.items()]
        options += [f"--set=fork={name}", "--profile=laptop", "--dry-run", "--format=json"]
        return lyot("tune", "single", *options).json()[0]["run_id"]

    assert run_id(f"{PARENT}@2") == run_id(f"{parent.run_id[:6]}@2") != run_id(f"{PARENT}@4")


def test_it_outlives_its_parents_checkpoints(parent, lyot):
    child = fork()
    assert child.run_id not in lyot("rm", PARENT, "--checkpoints", "--yes").err
    assert fork({"max_epochs": 8}).epochs == 8


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"fork": f"{PARENT}@1"}, "no checkpoint of epoch 1, only of 2, 4, 6, 7"),
        ({"fork": PARENT}, "RUN@EPOCH"),
        ({"fork": "python/default/9@2"}, "no run is named"),
        ({"model.n_embd": 32}, "can't change the model's shape.*n_embd=16"),
        ({"model.n_head": 1}, "can't change the model's shape.*n_head=2"),
        ({"thought": "projected"}, "can't go on from there.*thought"),
        ({"max_epochs": 2}, "nothing to train"),
    ],
)
def test_a_fork_that_cant_work_is_refused(parent, settings, words):
    with pytest.raises(lyot_ray.InputError, match=words):
        fork(settings)
    assert len(lyot_ray.load()) == 1


def test_another_optimizer_starts_afresh(parent):
    with pytest.warns(UserWarning, match="starts afresh"):
        assert fork({"optimizer": "adamw"}).status == "exhausted"


def test_a_fork_of_a_flat_run_is_judged_on_its_own_epochs():
    scores = {"eval/acc": Score(0.75, 1000, 0.5), "eval/no_candidate": Score(0)}
    history = [EpochRecord(epoch, epoch, 0, scores) for epoch in range(1, 60)]
    forked = tiny({"fork": {"run": "a" * 12, "epoch": 30}, "max_epochs": 99})
    assert stalled(tiny(), history[:31])
    assert next(n for n in range(30, 60) if stalled(forked, history[:n])) == 42


def test_kept_checkpoints_stay_when_the_run_goes_on_without_the_setting(parent):
    longer = train_on_laptop({**TINY, **EVERY_EPOCH_SAVED, "max_epochs": 11})
    assert kept(longer) >= {2, 4, 6, 10, 11}
    assert 8 not in kept(parent)


def test_whatever_takes_a_run_takes_its_epoch(parent, lyot):
    early = f"{PARENT}@2"
    file = STORE / "checkpoints" / parent.run_id / "epoch-0002.safetensors"
    prompt = lyot_ray.load_model(early).tasks(1).prompt[0]
    assert (
        lyot_ray.load_model(early)
        .thoughts(prompt)
        .equal(lyot_ray.load_model(file).thoughts(prompt))
    )
    assert (lyot_ray.describe(early)["steps"], lyot("show", early).code) == (6, 0)
    for _ in range(2):
        assert lyot_ray.evaluate([PARENT, "python/*/*@2"]).epoch.tolist() == [7, 2]
    stored = lyot_ray.load("evaluations")
    assert sorted(stored[stored.depth.isna()].epoch) == [2, 7]
    assert lyot("probe", f"{PARENT}@3").is_refusal("only of 2, 4, 6, 7")
    assert lyot("rm", early, "--yes").is_refusal("--checkpoints")
    assert lyot("rm", early, "--checkpoints", "--yes").code == 0
    assert kept(parent) == {4, 6, 7}


def test_with_no_solved_at_a_run_trains_on_past_solving(monkeypatch):
    perfect = {"eval/acc": Score(1.0, 50), "eval/no_candidate": Score(0.0, 50)}
    scores = "lyot_ray.training.loop.Trainer._validation_scores"
    monkeypatch.setattr(scores, lambda *_: perfect)
    ended, endless = (train_on_laptop({**TINY, "solved_at": each}) for each in (0.99, None))
    assert (ended.status, ended.epochs, endless.epochs) == ("solved", 3, 4)
    assert any("solved_at=none" in note for note in lyot_ray.compare().attrs["notes"])


def test_a_fork_without_its_own_checkpoints_is_never_scored_by_its_parents():
    kept = {**TINY, "logging.keep_every": 1}
    lyot_ray.train(kept, arm="parent")
    settings = {**kept, "fork": "python/parent/0@2", "loss": "set"}
    fork = lyot_ray.train(settings, arm="fork")
    lyot_ray.remove(["python/fork/0@3", "python/fork/0@4"], checkpoints=True)
    with pytest.raises(lyot_ray.InputError, match="no checkpoints of its own"):
        lyot_ray.evaluate(fork)
    lyot_ray.remove(fork, checkpoints=True)
    with pytest.raises(lyot_ray.InputError, match="checkpoints are gone"):
        lyot_ray.train({**settings, "max_epochs": 6}, arm="fork")
    with pytest.raises(lyot_ray.InputError, match="they were deleted"):
        lyot_ray.evaluate(fork)
