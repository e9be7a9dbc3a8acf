"""Exact resumes, and which checkpoints are kept."""

import json
from itertools import count
from pathlib import Path

import pytest
from helpers import (
    CARD_LIKE,
    EVERY_EPOCH_SAVED,
    TINY,
    assert_same_tensors,
    folder_at,
    losses,
    runs_by_arm,
    tiny,
)

import lyot_ray
from lyot_ray.checkpoints.pace import CheckpointPace
from lyot_ray.records import Outcome, Status
from lyot_ray.sweep.planning.rows import new_row
from lyot_ray.training.run import Observer, execute


class StopsAt(Observer):
    def __init__(self, poll):
        self.polls, self.poll = count(1), poll

    def stop_request(self):
        return Outcome(Status.INTERRUPTED, "asked") if next(self.polls) == self.poll else None


def run(config, results, observer=None):
    folder = folder_at(results)
    execute(config, folder, new_row(config, folder.name, "arm", {}), observer or Observer())
    return runs_by_arm(Path(folder.root.path)).loc["arm"]


def assert_same_run(row, other):
    sweeps = [Path(each.checkpoint).parents[2] for each in (row, other)]
    assert losses(sweeps[0], row.run_id) == losses(sweeps[1], other.run_id)
    assert_same_tensors(row.checkpoint, other.checkpoint)
    assert (row.status, row.test_acc) == (other.status, other.test_acc)


@pytest.mark.parametrize("recipe", [{}, CARD_LIKE], ids=["laptop", "card-like"])
@pytest.mark.parametrize("poll", [2, 6, 10, 12, 18], ids="stopped at {}".format)
def test_a_resumed_run_is_bit_for_bit_the_same(recipe, poll):
    config = tiny(recipe)  # the warm-up takes polls 1 to 4, and each epoch four more
    assert run(config, "resumed", StopsAt(poll)).status == "interrupted"
    assert_same_run(run(config, "resumed"), run(config, "straight"))


def test_a_larger_budget_extends_a_run_exactly():
    assert run(tiny({"max_epochs": 3}), "extended").epochs == 3
    assert_same_run(run(tiny({"max_epochs": 5}), "extended"), run(tiny({"max_epochs": 5}), "whole"))


def test_a_truncated_newest_checkpoint_gives_way_to_the_one_before():
    config = tiny(EVERY_EPOCH_SAVED)
    newest = Path(run(config, "damaged", StopsAt(18)).checkpoint)
    newest.write_bytes(newest.read_bytes()[:-100])
    with pytest.warns(UserWarning, match="truncated"):
        assert_same_run(run(config, "damaged"), run(config, "whole"))


def test_an_optimizer_that_each_epoch_resets_isnt_saved():
    def config(reset, epochs):
        return tiny(CARD_LIKE, {"reset_optimizer": reset, "max_epochs": epochs})

    kept, dropped = (Path(run(config(r, 3), r).checkpoint) for r in ("never", "epoch"))
    assert dropped.stat().st_size < 0.45 * kept.stat().st_size
    assert_same_run(run(config("epoch", 4), "epoch"), run(config("epoch", 4), "whole"))


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(b"cut")])
def test_a_record_outlives_its_checkpoints(damage):
    row = lyot_ray.train(TINY)
    for file in Path(row.checkpoint).parent.iterdir():
        damage(file)
    with pytest.raises(lyot_ray.InputError, match="can't go on from epoch 4"):
        lyot_ray.train({**TINY, "max_epochs": 5})
    assert lyot_ray.train(TINY) == row
    assert len(lyot_ray.load("predictions")) == 50


def test_a_lowered_budget_is_never_less_than_what_was_trained():
    assert run(tiny(EVERY_EPOCH_SAVED, {"max_epochs": 9}), "results", StopsAt(22)).epochs == 4
    row = run(tiny({"max_epochs": 3}), "results")
    assert (row.status, row.epochs, row.max_epochs) == ("exhausted", 4, 4)
    assert (row.reason, json.loads(row.config)["max_epochs"]) == ("used its 4 epochs", 4)


def test_only_the_last_two_checkpoints_and_the_best_are_kept():
    row = run(tiny(EVERY_EPOCH_SAVED, {"max_epochs": 8}), "results")
    kept = {file.name for file in Path(row.checkpoint).parent.iterdir()}
    assert kept == {*(f"epoch-000{n}.safetensors" for n in (7, 8)), Path(row.best_checkpoint).name}
    accuracy = lyot_ray.load("metrics").query("metric == 'eval/acc'").set_index("epoch").value
    assert accuracy[int(Path(row.best_checkpoint).stem[-4:])] == accuracy.max()


@pytest.mark.parametrize(("epoch_seconds", "save_seconds"), [(0.4, 0.5), (2, 3), (4, 0.02)])
def test_saving_takes_under_a_twentieth_of_a_run(epoch_seconds, save_seconds):
    now, saved = 0.0, []
    pace = CheckpointPace(None, lambda: now)
    for epoch in range(1, 501):
        now += epoch_seconds
        if pace.is_due(epoch) or epoch == 500:
            with pace.saving():
                now += save_seconds
            saved.append(epoch)
    assert pace.spent / now <= 0.05
    assert len(saved) == 500 or pace.spent / now > 0.03
    assert saved[0] == 1


def test_a_quick_run_saves_every_epoch():
    now = 0.0
    pace = CheckpointPace(None, lambda: now)
    for epoch in range(1, 11):
        now += 0.1
        assert pace.is_due(epoch)
        with pace.saving():
            now += 0.05


def test_a_run_that_saves_seldom_resumes_exactly(monkeypatch):
    config = tiny({"max_epochs": 6})
    straight = run(config, "straight")
    monkeypatch.setattr(CheckpointPace, "is_due", lambda _, epoch: epoch == 1)
    stopped = run(config, "resumed", StopsAt(26))
    assert (stopped.epochs, Path(stopped.checkpoint).name) == (5, "epoch-0001.safetensors")
    ended = run(config, "resumed")
    assert_same_run(ended, straight)
    Path(ended.checkpoint).unlink()
    with pytest.raises(lyot_ray.InputError, match="can't go on from epoch 6"):
        run(tiny({"max_epochs": 7}), "resumed")
