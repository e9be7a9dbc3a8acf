"""The state machine, against made-up workers whose events come in any order."""

import math
from dataclasses import dataclass

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from lyot_ray.records import FINISHED, Outcome, Status
from lyot_ray.sweep.rules import orders
from lyot_ray.sweep.rules.schedule import START_SECONDS, Run, Schedule, State

EPOCH_SECONDS = 10.0
PRUNED = Outcome(Status.PRUNED, "too poor")


@dataclass(frozen=True)
class Fate:
    """What a run does if left alone. Siblings share an epoch if their stages agree up to it."""

    stages: str
    ending: Status = Status.EXHAUSTED
    family: int = 0
    seed: int = 0
    after: "Fate | None" = None

    @property
    def config(self):
        return f"{self.family} {self.stages} {self.ending}"

    def epoch(self, number):
        return self.family, self.seed, self.stages[:number]


@dataclass
class Worker:
    followers: list
    request: Outcome | None = None
    has_begun: bool = False


class World:
    """A store that outlasts its commands, and the workers of the current one."""

    def __init__(self, fates, later=()):
        self.fates = {f"run {n}": fate for n, fate in enumerate([*fates, *later])}
        self.planned = list(self.fates)[: len(fates)]
        self.rows, self.trained, self.repeats, self.now = {}, set(), 0, 0.0

    def command(self, places, seconds=math.inf):
        self.schedule, self.workers = Schedule(places, self.now + seconds), {}
        self.ended, self.log, self.is_closed = set(), [], False
        self.schedule.time_passed(self.now)
        self.add(key for key in self.planned if self.row(key)[0] not in FINISHED)

    def row(self, key):
        return self.rows.get(key, (None, 0))

    def add(self, keys):
        def run(key, fate, epochs):
            parent = (fate.after.config, fate.seed) if fate.after and not epochs else None
            place = key, fate.config, fate.seed, fate.epoch(0), None
            return Run(*place, epochs, 100 * epochs, parent)

        self.carry(self.schedule.added([run(k, self.fates[k], self.row(k)[1]) for k in keys]))

    def carry(self, given):
        for order in given:
            self.log.append(order)
            match order:
                case orders.Start(key, followers):
                    assert not self.is_closed
                    assert not {key, *followers} & {*self.workers, *self.ended}
                    assert self.row(key)[0] not in FINISHED
                    self.workers[key] = Worker(list(followers))
                case orders.Stop(key, request):
                    self.workers[key].request = request
                case orders.Record(key, outcome):
                    self.rows[key] = outcome.status, self.row(key)[1]
                case orders.End(key):
                    assert key not in {*self.workers, *self.ended}
                    self.ended.add(key)
                case orders.AddSeeds() if later := list(self.fates)[len(self.planned) :]:
                    assert all(self.row(key)[0] in FINISHED for key in self.planned)
                    self.planned += later
                    self.add(later)
                case orders.Leave():
                    assert all(worker.request.is_urgent for worker in self.workers.values())
                    self.cut()

    def wait(self, seconds):
        self.now += seconds
        self.carry(self.schedule.time_passed(self.now))

    def signal(self):
        self.is_closed = True
        self.carry(self.schedule.signalled("a signal"))

    def cut(self):
        self.signal()
        for key in list(self.workers):
            self.lose(key)

    def lose(self, key, cause="lost"):
        has_begun = self.workers.pop(key).has_begun
        self.carry(self.schedule.worker_lost(key, cause, has_written=has_begun))

    def step(self, key):
        """As the real worker does: its own ending comes before any request."""
        worker, fate, epochs = self.workers[key], self.fates[key], self.row(key)[1]
        request, seconds = worker.request, EPOCH_SECONDS
        if not worker.has_begun:
            if request and request.is_urgent:
                return self.lose(key)
            worker.has_begun, seconds = True, 0.0
            while epochs < len(fate.stages) and fate.epoch(epochs + 1) in self.trained:
                epochs += 1
        elif epochs == len(fate.stages) or request:
            outcome = Outcome(fate.ending, "its own") if epochs == len(fate.stages) else request
            self.rows[key] = outcome.status, epochs
            del self.workers[key]
            return self.carry(self.schedule.turn_ended(key, outcome, epochs, 100 * epochs))
        else:
            epochs += 1
            self.repeats += fate.epoch(epochs) in self.trained
            self.trained.add(fate.epoch(epochs))
        self.rows[key] = Status.RUNNING, epochs
        worker.followers = [
            other
            for other in worker.followers
            if epochs < len(fate.stages)
            and self.fates[other].epoch(epochs + 1) == fate.epoch(epochs + 1)
        ]
        self.carry(self.schedule.epoch_ended(key, epochs, 100 * epochs, seconds, worker.followers))

    def finish(self):
        while self.workers:
            for key in list(self.workers):
                self.step(key)
            self.wait(EPOCH_SECONDS)
        return self

    def started(self):
        return [order.run_id for order in self.log if isinstance(order, orders.Start)]


FATES = st.builds(
    Fate,
    stages=st.text("01", min_size=1, max_size=3).map(lambda s: "".join(4 * each for each in s)),
    ending=st.sampled_from([Status.SOLVED, Status.STALLED, Status.EXHAUSTED]),
    family=st.integers(0, 1),
    seed=st.integers(0, 1),
)
PLACES, SECONDS = st.integers(1, 4), st.sampled_from([math.inf, 20, 100, 400])
has_workers = precondition(lambda self: self.world.workers)


class Sweeps(RuleBasedStateMachine):
    @initialize(
        fates=st.lists(FATES, min_size=2, max_size=9),
        later=st.lists(FATES, max_size=2),
        places=PLACES,
        seconds=SECONDS,
    )
    def plan(self, fates, later, places, seconds):
        self.world, self.pruned = World(fates, later), set()
        self.world.command(places, seconds)

    def a_worker(self, choice):
        return list(self.world.workers)[choice % len(self.world.workers)]

    @has_workers
    @rule(choices=st.lists(st.integers(0, 3), min_size=1, max_size=12))
    def workers_go_on(self, choices):
        for choice in choices:
            if self.world.workers:
                self.world.step(self.a_worker(choice))
                self.world.wait(EPOCH_SECONDS / 2)

    @rule(seconds=st.sampled_from([1, 30, 70]))
    def time_passes(self, seconds):
        self.world.wait(seconds)

    @rule(places=PLACES)
    def nodes_come_or_go(self, places):
        self.world.carry(self.world.schedule.places_changed(places))

    @has_workers
    @rule(choice=st.integers(0, 3), what=st.sampled_from(["lost", "pruned", "signal", "cut"]))
    def something_happens(self, choice, what):
        world, key = self.world, self.a_worker(choice)
        if what == "lost":
            world.lose(key, cause=key)
        elif what == "pruned" and world.workers[key].has_begun:
            self.pruned.add(key)
            world.carry(world.schedule.pruned(key, PRUNED))
        elif what != "pruned":
            getattr(world, what)()

    @precondition(lambda self: not self.world.workers)
    @rule(places=PLACES, seconds=SECONDS)
    def the_sweep_is_continued(self, places, seconds):
        assert Status.RUNNING not in [status for status, _ in self.world.rows.values()]
        self.world.command(places, seconds)

    @invariant()
    def no_run_is_lost(self):
        world, runs = self.world, self.world.schedule.runs.values()
        asked = {key: run.request for key, run in world.schedule.turns.items()}
        assert asked == {key: worker.request for key, worker in world.workers.items()}
        assert {run.id for run in runs if run.state is State.ENDED} == world.ended
        followed = [key for worker in world.workers.values() for key in worker.followers]
        assert sorted(followed) == sorted(run.id for run in runs if run.state is State.FOLLOWING)

    @invariant()
    def no_place_idles_while_a_run_is_due(self):
        schedule = self.world.schedule
        is_late = schedule.deadline - self.world.now < max(START_SECONDS, 2.2 * EPOCH_SECONDS)
        if not (self.world.is_closed or is_late) and len(schedule.turns) < schedule.places:
            assert State.QUEUED not in [run.state for run in schedule.runs.values()]

    @invariant()
    def no_epoch_is_trained_twice(self):
        assert not self.world.repeats

    def teardown(self):
        """However it was cut, it ends with the same rows, but for a scheduler's verdicts."""
        if world := getattr(self, "world", None):
            world.finish().command(2)
            assert world.finish().rows.keys() == world.fates.keys()
            for key, fate in world.fates.items():
                was_pruned = key in self.pruned and world.rows[key][0] is Status.PRUNED
                assert was_pruned or world.rows[key] == (fate.ending, len(fate.stages))
            self.no_epoch_is_trained_twice()


TestSweeps = Sweeps.TestCase
TestSweeps.settings = settings(max_examples=200, stateful_step_count=30)


def long_runs(count, seeds=1):
    return [Fate("0" * 1000, family=n, seed=seed) for seed in range(seeds) for n in range(count)]


def after(fates, places, seconds=math.inf):
    (world := World(fates)).command(places, seconds)
    return world.finish()


def test_with_no_deadline_each_run_has_one_turn_in_the_planned_order():
    world = after(long_runs(5), 2)
    assert world.started() == list(world.fates)


@pytest.mark.parametrize("seconds", [400, 1000, 5000])
def test_turns_share_the_time_evenly_and_end_by_the_deadline(seconds):
    world = after(long_runs(5), 2, seconds)
    statuses, epochs = zip(*world.rows.values(), strict=True)
    assert statuses == (Status.PAUSED,) * 5
    assert min(epochs) >= 0.6 * max(epochs)
    assert seconds - 4 * EPOCH_SECONDS <= world.now <= seconds + EPOCH_SECONDS


def test_with_too_many_runs_for_the_time_every_arm_gets_its_first_seed():
    world = after(long_runs(4, seeds=50), 1, 300)
    assert world.started()[:4] == list(world.fates)[:4]


def test_the_next_command_begins_with_the_fewest_steps():
    world = after(long_runs(6), 1, 100)
    untouched = [key for key in world.fates if not world.row(key)[1]]
    world.command(1, 100)
    assert world.started() == untouched[:1] != ["run 0"]


def test_a_run_that_nobody_waits_for_never_pauses():
    assert len(after(long_runs(2), 2, 2000).started()) == 2


def test_as_many_runs_give_way_as_are_waiting():
    (world := World(long_runs(6))).command(4, 1000)
    for seconds in (0, 500):
        world.wait(seconds)
        for key in list(world.workers):
            world.step(key)
    assert [bool(worker.request) for worker in world.workers.values()] == [True, True, False, False]


def test_a_run_gives_way_to_one_whose_node_never_came():
    (world := World(long_runs(2))).command(2, 1000)
    while not world.workers["run 0"].request:
        world.step("run 0")
        world.wait(EPOCH_SECONDS)
    assert (world.workers["run 0"].request.reason, world.now) == ("its turn was over", 260)


def test_a_stalled_sibling_stays_stalled_whatever_time_is_left():
    fates = [Fate("0000", Status.STALLED), Fate("0" * 1000)]
    world = after(fates, 2, 500)
    assert world.rows["run 0"] == (Status.STALLED, 4)
    assert (world.rows["run 1"][0], world.started()) == (Status.PAUSED, ["run 0", "run 1"])


def test_under_a_deadline_a_follower_gets_a_score_too():
    world = after([Fate("0" * 1000), Fate("0" * 999)], 2, 500)
    assert [status for status, _ in world.rows.values()] == [Status.PAUSED] * 2


def test_other_work_goes_ahead_of_the_runs_that_follow():
    fates = [Fate("0011"), Fate("0111"), Fate("0010"), Fate("0" * 9, family=1)]
    assert after(fates, 2).started() == ["run 0", "run 3", "run 1", "run 2"]


def test_a_verdict_that_crosses_a_pause_still_stands():
    (world := World(long_runs(2))).command(1, 1000)
    while not world.workers["run 0"].request:
        world.step("run 0")
        world.wait(EPOCH_SECONDS)
    world.carry(world.schedule.pruned("run 0", PRUNED))
    epochs = world.row("run 0")[1]
    assert world.finish().rows["run 0"] == (Status.PRUNED, epochs)


def test_the_same_error_twice_stops_the_seeds_that_arent_past_it():
    (world := World(long_runs(1, seeds=6))).command(4)
    for key in ("run 2", "run 2", "run 3"):
        world.step(key)
    world.lose("run 0")
    world.lose("run 1")
    assert orders.GiveUp("run 1", "seeds 0 and 1 failed with the same error") in world.log
    statuses = [world.finish().row(key)[0] for key in world.fates]
    assert statuses == ["failed", "failed", "exhausted", "interrupted", None, None]
    assert sum(run.is_given_up for run in world.schedule.runs.values()) == 2


def test_when_no_node_comes_only_runs_that_need_another_kind_are_started():
    schedule = Schedule(1)
    schedule.added([Run(key, key, 0, key, needs=key[0]) for key in ("gpu 1", "gpu 2", "cpu")])
    assert orders.End("gpu 2") in schedule.no_node_came("gpu 1")
    assert schedule.worker_lost("gpu 1", "", has_written=False)[-1] == orders.Start("cpu", [])


def test_workers_that_ignore_a_signal_are_left_after_a_while():
    (world := World(long_runs(1))).command(1)
    world.step("run 0")
    world.signal()
    world.wait(40)
    assert world.workers
    world.wait(10)
    assert (world.workers, world.row("run 0")[0]) == ({}, Status.INTERRUPTED)


def test_a_searcher_is_asked_only_for_a_place_that_no_run_waits_for():
    def asks(given):
        return any(isinstance(order, orders.AddPoint) for order in given)

    schedule = Schedule(2)
    runs = [Run(str(n), str(n), 0, n, None) for n in range(3)]
    assert [asks(schedule.added(some)) for some in ([], runs[:1], runs[1:])] == [True, True, False]
    done = Outcome(Status.SOLVED, "")
    assert [asks(schedule.turn_ended(key, done, 1, 1)) for key in "01"] == [False, True]


@pytest.mark.parametrize("seconds", [math.inf, 400])
def test_a_run_waits_for_the_one_that_it_starts_from(seconds):
    parent = Fate("0000")
    heir, other = Fate("11", family=1, after=parent), Fate("0", family=2)
    world = after([Fate("1", family=3, after=heir), heir, parent, other], places=3, seconds=seconds)
    assert world.started() == ["run 2", "run 3", "run 1", "run 0"]
    assert world.log.index(orders.End("run 2")) < world.log.index(orders.Start("run 1", []))
    assert world.log.index(orders.End("run 1")) < world.log.index(orders.Start("run 0", []))


def test_a_run_whose_parent_fails_never_starts_and_the_next_command_trains_both():
    parent = Fate("0000")
    (world := World([parent, Fate("1", family=1, after=parent)])).command(2)
    world.lose("run 0")
    assert (world.finish().started(), world.ended) == (["run 0"], {"run 0", "run 1"})
    world.command(2)
    assert world.finish().started() == ["run 0", "run 1"]
