"""Sharing changes who computes an epoch, and nothing else. Runs take turns here, without Ray."""

import json
import shutil
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
import torch
from helpers import CARD_LIKE, EVERY_EPOCH_SAVED, TINY, folder_at
from tripwires import Raising, Scripted

from lyot_ray import SearchSpace
from lyot_ray.checkpoints.format import Checkpoint
from lyot_ray.records import Outcome, Status
from lyot_ray.store.folder import SweepFolder, by_epoch
from lyot_ray.store.identity import sibling_key
from lyot_ray.store.location import Location
from lyot_ray.store.reading import read_history, read_runs
from lyot_ray.sweep.planning.plan import Choices, Planner
from lyot_ray.sweep.rules.observer import RunObserver
from lyot_ray.sweep.rules.orders import Start
from lyot_ray.sweep.rules.schedule import Run, Schedule
from lyot_ray.sweep.rules.shared_epochs import SharedEpochs
from lyot_ray.training.run import execute

STEPS = TINY["steps_per_epoch"]


def scripted(*scripts):
    """An arm for each string of stages, with a budget of as many epochs."""
    return {s: {"staging": Scripted(stages=s), "max_epochs": len(s)} for s in scripts}


class PrunedAfter(RunObserver):
    epochs = None

    def early_ending(self, state):
        is_pruned = len(state.history) == self.epochs
        return Outcome(Status.PRUNED, "asked") if is_pruned else super().early_ending(state)


def sweep(folder, arms, base=None, share=True, pruned=None):
    """The rows by arm, after all that is due has run."""
    space = SearchSpace(base={**TINY, **(base or {})}, arms=arms)
    runs = {run.row.run_id: run for run in Planner(space, Choices(), "laptop", "sweep").plan()}
    stored = {row.run_id: row for row in read_runs(folder)}
    families = {key: sibling_key(run.row) for key, run in runs.items()}
    families |= {key: sibling_key(row) for key, row in stored.items()}
    due = [key for key, run in runs.items() if run.is_due(stored.get(key))]
    schedule = Schedule(places=1)
    orders = schedule.added([Run(key, key, 0, families[key], None) for key in due])
    while start := next((order for order in orders if isinstance(order, Start)), None):
        run, shared = runs[start.run_id], None
        if share:
            followers = {run_id: runs[run_id].config for run_id in start.followers}
            siblings = [key for key in families if families[key] == families[start.run_id]]
            shared = SharedEpochs(run.config, folder, run.row, siblings, followers)
        observer = PrunedAfter(run.config, folder, start.run_id, shared)
        observer.epochs = (pruned or {}).get(run.row.arm)
        with suppress(KeyError):  # from `Raising`
            execute(run.config, folder, run.row, observer)
        orders = schedule.turn_ended(start.run_id, Outcome(Status.EXHAUSTED, ""), 0, 0)
    return {row.arm: row for row in read_runs(folder)}


def trained_epochs(rows):
    return {arm: row.trained_steps // STEPS for arm, row in rows.items()}


def assert_as_if_unshared(folder, arms, base=None, **options):
    reference = folder_at("unshared")
    expected = sweep(reference, arms, base, share=False, **options)
    assert not (reference.root / "shared").exists()
    for row in read_runs(folder):
        other = expected[row.arm]
        assert other.trained_steps == other.steps
        own_work = dict.fromkeys(
            ["trained_steps", "train_seconds", "test_seconds", "heartbeat", "sweep"]
        )
        files = dict.fromkeys(["checkpoint", "best_checkpoint"])
        assert replace(row, **own_work, **files) == replace(other, **own_work, **files)
        assert read_history(folder, row.run_id) == read_history(reference, row.run_id)
        saved = by_epoch(folder.checkpoints(row.run_id))
        assert len(saved) <= 3
        for column in files:
            theirs = Checkpoint.read(Location(getattr(other, column)))
            ours = Checkpoint.read(saved[len(theirs.history)])
            assert getattr(row, column) == str(saved[len(theirs.history)])
            assert ours.config == theirs.config
            for part in ("weights", "unaveraged", "optimizer"):
                found, wanted = getattr(ours, part), getattr(theirs, part)
                torch.testing.assert_close(found, wanted, rtol=0, atol=0)


@pytest.mark.parametrize("recipe", [{}, CARD_LIKE], ids=["laptop", "card-like"])
def test_each_distinct_epoch_is_trained_once(folder, recipe):
    arms = scripted("0000012", "0011222", "0011022", "0000022", "2222", "000")
    rows = sweep(folder, arms, recipe)
    assert trained_epochs(rows) == dict(zip(arms, [7, 5, 3, 2, 4, 0], strict=True))
    assert sum(trained_epochs(rows).values()) == len({s[: n + 1] for s in arms for n in range(7)})
    assert_as_if_unshared(folder, arms, recipe)
    assert len(list(Path(folder.root.path).glob("shared/*/*"))) <= 2 * len(arms)


def test_a_follower_has_the_best_checkpoint_of_the_epochs_that_it_took(folder):
    # The model is wrecked as it goes on, so an early epoch is the best.
    arms = scripted("222222", "222220")
    recipe = {**EVERY_EPOCH_SAVED, "optimizer.lr": 3.0, "weight_average": None}
    follower = sweep(folder, arms, recipe)["222220"]
    assert Path(follower.best_checkpoint).name < "epoch-0005"
    assert_as_if_unshared(folder, arms, recipe)


def test_time_and_steps_count_a_runs_own_work(folder):
    arms = scripted("000000000000", "00000000000")
    leader, follower = map(sweep(folder, arms).get, arms)
    assert (follower.steps, follower.trained_steps) == (11 * STEPS, 0)
    assert Checkpoint.read(Location(follower.checkpoint)).train_seconds == 0
    assert Checkpoint.read(Location(leader.checkpoint)).train_seconds > 0


def test_a_pruned_leader_leaves_its_epochs_to_its_followers(folder):
    arms, pruned = scripted("000011", "000012"), {"000011": 3}
    rows = sweep(folder, arms, pruned=pruned)
    assert [rows[arm].status for arm in arms] == ["pruned", "exhausted"]
    assert trained_epochs(rows) == {"000011": 3, "000012": 3}
    assert_as_if_unshared(folder, arms, pruned=pruned)


@pytest.mark.parametrize("order", [1, -1], ids=["it leads", "it follows"])
def test_a_rule_that_raises_fails_its_own_run_alone(folder, order):
    arms = dict([("raises", {"staging": Raising()}), *scripted("0012").items()][::order])
    rows = sweep(folder, arms)
    assert (rows["raises"].status, rows["0012"].status) == ("failed", "exhausted")
    assert sum(trained_epochs(rows).values()) == 4
    assert_as_if_unshared(folder, arms)


def test_a_follower_stalls_where_it_would_have(folder, monkeypatch):
    monkeypatch.setattr("lyot_ray.config.trend.MOST_UNANSWERED", 1)
    arms = scripted("0222222", "02222220")
    arms["02222220"]["stall"] = {"epochs": 3, "gain": 1}
    follower = sweep(folder, arms)["02222220"]
    assert (follower.status, follower.epochs, follower.trained_steps) == ("stalled", 5, 0)
    assert_as_if_unshared(folder, arms)


def test_a_run_added_later_starts_from_the_deepest_checkpoint_that_is_whole(folder):
    arms = scripted("00000111", "00011111")
    rows = sweep(folder, arms, EVERY_EPOCH_SAVED)
    newest = Path(rows["00011111"].checkpoint)
    whole = newest.read_bytes()
    newest.write_bytes(whole[:-100])
    arms |= scripted("00022", "000001112", "000111112")
    found = trained_epochs(sweep(folder, arms, EVERY_EPOCH_SAVED))
    assert [found[arm] for arm in ("00022", "000001112", "000111112")] == [2, 1, 2]
    newest.write_bytes(whole)
    reference = folder_at("unshared")
    for row in sweep(reference, arms, share=False).values():
        assert read_history(folder, row.run_id) == read_history(reference, row.run_id)


def test_a_run_that_is_extended_takes_what_a_sibling_trained_meanwhile(folder):
    arms = scripted("000112", "000111")
    arms["000112"]["max_epochs"] = 2
    sweep(folder, {"000112": arms["000112"]})
    arms = dict(reversed(scripted("000112", "000111").items()))
    assert trained_epochs(sweep(folder, arms)) == {"000112": 3, "000111": 4}
    assert_as_if_unshared(folder, arms)


def test_no_run_needs_anothers_files(folder):
    leader = sweep(folder, scripted("0001", "0002"))["0001"]
    shutil.rmtree(Path(leader.checkpoint).parent)
    shutil.rmtree(Path(folder.root.path, "shared"))
    for table in ("runs", "metrics", "predictions"):
        folder.file(table, leader.run_id).delete()
    longer = {"0002": {"staging": Scripted(stages="0002"), "max_epochs": 6}}
    assert trained_epochs(sweep(folder, longer)) == {"0002": 3}
    assert_as_if_unshared(folder, longer)


class Killed(BaseException):
    pass


@pytest.mark.slow
def test_a_kill_before_any_checkpoint_is_written(monkeypatch):
    arms, write = scripted("0001", "0011", "00"), Location.write
    for fatal in count(1):
        folder, writes = folder_at("results", f"killed at {fatal}"), count(1)

        def dying_write(self, *arguments, fatal=fatal, writes=writes):
            if self.name.endswith(".safetensors") and next(writes) == fatal:
                raise Killed
            write(self, *arguments)

        monkeypatch.setattr(Location, "write", dying_write)
        with suppress(Killed):
            sweep(folder, arms)
            break
        assert sum(trained_epochs(sweep(folder, arms)).values()) == 6
        assert_as_if_unshared(folder, arms)
    assert fatal > 10


@pytest.mark.slow
def test_on_s3(s3):
    folder, arms = SweepFolder(Location.parse(s3.results, s3.url), "s"), scripted("0001", "0011")
    assert trained_epochs(sweep(folder, arms)) == {"0001": 4, "0011": 2}
    assert_as_if_unshared(folder, arms)


@pytest.mark.parametrize("other", [{"loss": "set"}, {"hardware.threads": 2}], ids=str)
def test_only_staging_may_differ(folder, other):
    arms = scripted("001", "002")
    arms["002"] |= other
    assert trained_epochs(sweep(folder, arms)) == {"001": 3, "002": 3}
    warmups = list(Path(folder.root.path).glob("shared/*/epoch-0000-*"))
    assert len(warmups) == (1 if "loss" in other else 2)
    assert_as_if_unshared(folder, arms)


def test_another_versions_epochs_are_not_taken(folder):
    (row,) = sweep(folder, scripted("001")).values()
    folder.write_run(replace(row, code_version="0.1.0+00000000"))
    assert trained_epochs(sweep(folder, scripted("001", "0012")))["0012"] == 4


def test_a_users_rule_may_change_the_list_that_it_is_given(folder):
    class Popping(Scripted):
        name = "popping"

        def next_stage(self, history, last_stage):
            return min(history.pop().epoch, last_stage)

    arms = {**scripted("0112"), "popping": {"staging": Popping(stages="0")}}
    assert json.loads(sweep(folder, arms)["popping"].config)["staging"]["name"] == "popping"
    assert_as_if_unshared(folder, arms)
