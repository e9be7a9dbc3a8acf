"""Turns under a deadline: the real scheduler and queue, with made-up workers and time."""

import math
from collections import Counter
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest
from helpers import TINY
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler

from lyot_ray import SearchSpace
from lyot_ray.cli.options import parse_duration
from lyot_ray.records import Outcome, Status, Trend
from lyot_ray.sweep.planning.estimate import Estimate
from lyot_ray.sweep.planning.plan import Choices, Planner
from lyot_ray.sweep.rules.queue import RunQueue
from lyot_ray.sweep.rules.schedulers import TrendScheduler
from lyot_ray.sweep.rules.turns import Turns

EPOCH_SECONDS = 5


def planned(arms, seeds=1, max_epochs=1000):
    each = {arm: {"uniform_prob": index / 100} for index, arm in enumerate(arms)}
    space = SearchSpace(base={**TINY, "max_epochs": max_epochs}, arms=each, seeds=seeds)
    return Planner(space, Choices(), "laptop", "sweep").plan()


class Command:
    """An arm's name gives its trend: `flat` ones are so from epoch 10, and `late` ones until 30."""

    def __init__(self, runs, seconds, rows=None, at_once=2, inner=None):
        self.now, self.stops, self.spared, self.log = 0, {}, set(), []
        rows = rows or {}
        due = [run for run in runs if run.is_due(rows.get(run.row.run_id))]
        stopped = [run for run in runs if run not in due]
        (queue := RunQueue([], share=False)).add(due)
        self.turns = Turns(queue, rows, lambda: at_once, seconds, stopped, lambda: self.now)
        self.scheduler = TrendScheduler(
            inner or FIFOScheduler(), self.turns, self.stops.setdefault, self.spared.add
        )
        workers, names = [], count()
        while True:
            while len(workers) < at_once and (run := self.turns.next_run()):
                queue.take(run)
                workers.append(self.work(run, next(names)))
                next(workers[-1])
            if not workers:
                break
            self.now += EPOCH_SECONDS
            workers = [worker for worker in workers if next(worker, None)]
        self.rows = self.turns.rows

    def work(self, run, name):
        run_id, arm = run.row.run_id, run.row.arm
        trial = SimpleNamespace(trial_id=name, config={"run_id": run_id})
        first = epoch = self.turns.rows.get(run_id, run.row).epochs

        def report(**values):
            is_flat = epoch >= 10 and ("flat" in arm or ("late" in arm and epoch < 30))
            trend = "flat" if is_flat else "not begun" if "waiting" in arm else "climbing"
            result = {"trend": trend, "stall": "why" * is_flat, **values}
            self.scheduler.on_trial_result(None, trial, result)
            return is_flat

        self.stops.pop(run_id, None)
        self.spared.discard(run_id)
        self.scheduler.on_trial_add(None, trial)
        report()
        ending = None
        while not ending:
            yield True
            epoch, ending = epoch + 1, self.stops.get(run_id)
            scores = {"eval/acc": 0.5, "train_seconds": 0}
            is_flat = report(epoch=epoch, epoch_seconds=EPOCH_SECONDS, **scores)
            if is_flat and (ending or run_id not in self.spared):
                ending = Outcome(Status.STALLED, "why")
            if epoch == run.config.max_epochs:
                ending = Outcome(Status.EXHAUSTED, "")
        self.log.append((arm, epoch - first))
        self.turns.ended(replace(run.row, epochs=epoch, steps=3 * epoch).ended(ending))

    def by_arm(self, column):
        return {row.arm: getattr(row, column) for row in self.rows.values()}

    def turns_of(self, arm):
        return [epochs for name, epochs in self.log if name == arm]


def test_with_no_deadline_each_run_has_one_turn_in_the_planned_order():
    command = Command(planned(["a", "flat", "b"], max_epochs=50), math.inf, at_once=1)
    assert command.log == [("a", 50), ("flat", 10), ("b", 50)]


@pytest.mark.parametrize("seconds", [120, 600, 3600])
def test_no_arm_is_starved_and_all_end_in_time(seconds):
    command = Command(planned("abcdefgh"), seconds)
    epochs = command.by_arm("epochs")
    assert set(command.by_arm("status").values()) == {"paused"}
    assert len(epochs) == 8
    assert min(epochs.values()) >= max(epochs.values()) / 2
    assert seconds - 2 * EPOCH_SECONDS <= command.now <= seconds


def test_with_too_many_runs_for_the_time_every_arm_gets_its_first_seed():
    rows = Command(planned("abcdefgh", seeds=5), 120).rows.values()
    assert {row.arm for row in rows if row.seed == 0} == set("abcdefgh")


def test_a_climbing_run_gets_a_larger_allowance():
    command = Command(planned(["a", "b", "waiting 1", "waiting 2"]), 3600)
    first, second = command.turns_of("a")[:2]
    assert second == pytest.approx(2 * first, abs=1)
    assert command.turns_of("waiting 1")[:2] == [first, first]


def test_a_run_gives_way_to_one_whose_node_never_came():
    now, queue = [0], RunQueue([], share=False)
    queue.add(planned("ab"))
    turns = Turns(queue, {}, lambda: 2, 3600, clock=lambda: now[0])
    for _ in range(2):
        queue.take(turns.next_run())
    placed = next(iter(turns.active))
    assert turns.reported(placed, Trend.CLIMBING, 5) is None
    now[0] = 1000
    assert turns.reported(placed, Trend.CLIMBING, 5).status == "paused"


def test_a_run_that_nobody_waits_for_never_pauses():
    assert len(Command(planned("ab"), 3600).log) == 2


def test_stopped_runs_get_only_the_time_that_is_left_over():
    busy = Command(planned(["flat", "a", "b", "c"]), 1200)
    assert (busy.by_arm("status")["flat"], busy.turns_of("flat")) == ("stalled", [10])
    roomy = Command(planned(["flat 1", "flat 2", "flat 3", "a"]), 1200)
    epochs = roomy.by_arm("epochs")
    assert epochs.pop("a") > 200
    assert min(epochs.values()) > 0.7 * max(epochs.values()) > 50
    assert Counter(roomy.by_arm("status").values()) == {"stalled": 3, "paused": 1}


def test_spare_time_ends_with_the_budget_and_finds_a_late_climber():
    command = Command(planned(["flat", "late"], max_epochs=60), 3600)
    assert command.by_arm("epochs") == {"flat": 60, "late": 60}
    assert command.now < 400
    assert Command(planned(["late"]), 300).by_arm("status") == {"late": "paused"}


def test_short_commands_take_turns_across_commands():
    runs, rows = planned("abcdefgh", seeds=2), {}
    for _ in range(4):
        rows = Command(runs, 60, rows).rows
    assert len(rows) == 16


def test_another_scheduler_sees_one_trial_for_each_run_and_its_verdict_stands():
    asha = ASHAScheduler(metric="eval/acc", mode="max", max_t=40)
    command = Command(planned("abc"), 900, inner=asha)
    assert len(asha._trial_info) == 3 < len(command.log)
    assert set(command.by_arm("status").values()) == {"pruned"}
    assert min(command.by_arm("epochs").values()) > 60


def test_the_estimate_holds_steady_and_counts_only_the_steps_that_are_left():
    a, b = runs = planned("ab", max_epochs=100)
    estimate = Estimate({})
    assert estimate.seconds(runs, 1) is None
    estimate.trained(a.row, 150, None)  # it took these from a sibling
    for epoch in range(51, 61):
        estimate.trained(a.row, 3 * epoch, 3.0)
    assert estimate.seconds(runs, 1) == pytest.approx(120 + 300)
    assert estimate.seconds(runs, 2) == pytest.approx(300)
    estimate.trained(a.row, 183, 9.0)
    assert estimate.seconds([b], 1) == pytest.approx(300 * 39 / 33)


def test_with_no_time_to_start_a_run_the_table_names_them_all(lyot):
    result = lyot("tune", "single", "--profile", "laptop", "--seeds", 2, "--time", "1s")
    assert (result.code, "seeds 0, 1 (not started)" in result.out) == (0, True)
    assert "2 run(s) are unfinished" in result.err


def test_a_dry_run_gives_an_estimate(lyot):
    options = "--profile", "laptop", "--arm", "s2x5r-clock", "--dry-run"
    said = lyot("tune", "star2x5", *options, "--time", "90s").err
    assert "On this machine, it takes about" in said
    assert "ends within 90 s" in said


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("30m", 1800), ("1.5H", 5400), ("1h 30min", 5400)]
)
def test_a_length_of_time(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["30", "", "0s", "-5m", "soon", "1:30:00", "5ms", "infs"])
def test_a_bad_time_is_refused_before_anything_starts(lyot, text, tmp_path):
    assert lyot("tune", "star2x5", f"--time={text}").is_refusal("--time", "30m")
    assert not (tmp_path / "results").exists()
