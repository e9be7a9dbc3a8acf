"""The state of each run in a sweep, and all that changes it: events come in, and orders go out.

It has no Ray, clock or disk. `docs/code.md` has a diagram of the states.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

from lyot_ray.records import FINISHED, Outcome, Status
from lyot_ray.sweep.rules.orders import (
    AddPoint,
    AddSeeds,
    End,
    GiveUp,
    Leave,
    Order,
    Record,
    Start,
    Stop,
)

TURNS_EACH, SHORTEST_TURN_SECONDS = 4, 30.0
"""A turn takes a few seconds to start, so it is shorter only if an arm would otherwise get none."""
REQUEST_SECONDS = 1.5
"""How long it can take from a worker's report until it hears the answer."""
START_SECONDS, PLACING_SECONDS = 5.0, 60.0
"""The least that a worker takes to begin, and the most that it should."""
GRACE_SECONDS = 45.0
"""How long workers get to close their files, once they are told to stop at once."""
TIME_IS_UP = Outcome(Status.PAUSED, "the time was up")
TURN_IS_OVER = Outcome(Status.PAUSED, "its turn was over")

State = Enum("State", ["WAITING", "QUEUED", "FOLLOWING", "STARTING", "TRAINING", "ENDED"])


@dataclass(eq=False)
class Run:
    id: str
    config: str
    seed: int
    family: Hashable
    """A key that siblings share, whose first epochs are the same."""
    needs: Hashable
    """A key shared by the runs that take the same hardware."""
    epochs: int = 0
    steps: int = 0
    parent: tuple[str, int] | None = None
    """The config and the seed of a run that must finish before this one can start."""
    state: State = State.QUEUED
    place: int = 0
    """The run's place in the planned order."""
    since: float = 0.0
    """When the run was last started, or began to train."""
    followers: list["Run"] = field(default_factory=list)
    request: Outcome | None = None
    """How the run's worker was asked to end this turn."""
    verdict: Outcome | None = None
    """A scheduler's verdict, which stands even if the run pauses before it hears it."""
    is_given_up: bool = False


class Schedule:
    """Each public method is an event. With no deadline, a run's one turn lasts until it ends."""

    def __init__(self, places: int, deadline: float = math.inf) -> None:
        self.places, self.now, self.deadline = places, 0.0, deadline
        self.runs: dict[str, Run] = {}
        self.turns: dict[str, Run] = {}
        """The runs that are starting or training."""
        self._queued: dict[Hashable, dict[str, Run]] = defaultdict(dict)
        """The queued runs by family, of which only one run can start."""
        self._order: list[tuple[int, int, str]] = []
        """A heap, which may still name runs that have left the queue."""
        self._seeds: dict[str, list[Run]] = defaultdict(list)
        self._heirs: dict[str, list[Run]] = defaultdict(list)
        self._failures: dict[tuple[str, str], list[Run]] = defaultdict(list)
        self._turn_seconds = self._leave_at = math.inf
        self._is_closed = self._lacks_a_node = False

    def added(self, runs: Sequence[Run]) -> list[Order]:
        for run in runs:
            run.place, self.runs[run.id] = len(self.runs), run
            self._seeds[run.config].append(run)
        for run in runs:
            config, seed = run.parent or ("", 0)
            parent = next((each for each in self._seeds[config] if each.seed == seed), None)
            if parent and parent.state is not State.ENDED:
                run.state = State.WAITING
                self._heirs[parent.id].append(run)
            else:
                self._enqueue(run)
        if runs:
            whole, configs = (self.deadline - self.now) * self.places, {run.config for run in runs}
            shortest = min(SHORTEST_TURN_SECONDS, whole / len(configs) / 2)
            self._turn_seconds = max(whole / len(runs) / TURNS_EACH, shortest)
        return self._fill_places()

    def places_changed(self, places: int) -> list[Order]:
        self.places = places
        return self._fill_places()

    def worker_began(self, run_id: str) -> list[Order]:
        if (run := self.turns[run_id]).state is State.STARTING:
            run.state, run.since = State.TRAINING, self.now
        return []

    def epoch_ended(
        self, run_id: str, epochs: int, steps: int, seconds: float, followers: Collection[str]
    ) -> list[Order]:
        """A worker has trained an epoch, or has loaded `epochs` of them in 0 seconds.

        `followers` haven't parted yet.
        """
        orders, run = self.worker_began(run_id), self.turns[run_id]
        run.epochs, run.steps = epochs, steps
        has_parted = self._hand_over(run, keeping=set(followers))
        # The worker has begun another epoch by now, and pauses when that one ends.
        if self.deadline - self.now < 2 * seconds + REQUEST_SECONDS:
            return self._close() + self._stop(run, TIME_IS_UP)
        if has_parted:
            orders += self._fill_places()
        is_used_up = seconds > 0 and self.now + seconds > run.since + self._turn_seconds
        if is_used_up and self._is_waited_for(run):
            orders += self._stop(run, TURN_IS_OVER)
        return orders

    def pruned(self, run_id: str, verdict: Outcome) -> list[Order]:
        self.turns[run_id].verdict = verdict
        return self._stop(self.turns[run_id], verdict)

    def turn_ended(self, run_id: str, outcome: Outcome, epochs: int, steps: int) -> list[Order]:
        """The run's worker has recorded this outcome."""
        run = self._take_back(run_id)
        run.epochs, run.steps = epochs, steps
        if outcome.status is Status.PAUSED and not run.is_given_up:
            self._enqueue(run)
            return self._fill_places()
        run.is_given_up = False
        if outcome.status in FINISHED:
            for heir in self._heirs.pop(run.id, []):
                if heir.state is State.WAITING:
                    self._enqueue(heir)
        orders = self._end(run)
        if outcome.status is Status.FAILED:
            orders += self._failed(run, outcome.reason)
        return orders + self._fill_places()

    def worker_lost(self, run_id: str, cause: str, *, has_written: bool) -> list[Order]:
        """The turn is over with no outcome in the store, though Train restarts a lost worker."""
        run, outcome = self.turns[run_id], Outcome(Status.FAILED, cause)
        if run.request and run.request.is_urgent:
            if not has_written:  # it was called off in time, and is as it was
                self._enqueue(self._take_back(run_id))
                return (self._end(run) if run.is_given_up else []) + self._fill_places()
            outcome = Outcome(Status.INTERRUPTED, run.request.reason)
        return [Record(run_id, outcome), *self.turn_ended(run_id, outcome, run.epochs, run.steps)]

    def no_node_came(self, run_id: str) -> list[Order]:
        self._lacks_a_node, needs = True, self.turns[run_id].needs
        alike = (r for r in self.runs.values() if r.needs == needs and r.id not in self.turns)
        return self._give_up(alike, GiveUp(run_id, "no node came"))

    def time_passed(self, now: float) -> list[Order]:
        self.now = now
        orders = self._close() if self.deadline - now < START_SECONDS else []
        if now >= self.deadline:
            orders += self._stop_all(replace(TIME_IS_UP, at_once=True))
        has_workers = any(run.state is State.TRAINING for run in self.turns.values())
        is_done_waiting = now >= self._leave_at or (self._leave_at < math.inf and not has_workers)
        return [*orders, Leave()] if self.turns and is_done_waiting else orders

    def signalled(self, reason: str) -> list[Order]:
        return self._stop_all(Outcome(Status.INTERRUPTED, reason))

    def _fill_places(self) -> list[Order]:
        orders: list[Order] = []
        if self._is_closed or self.deadline - self.now < START_SECONDS:
            return orders
        while len(self.turns) < self.places and (run := self._next()):
            orders += self._start(run)
        if len(self.turns) < self.places and not self._lacks_a_node:
            orders.append(AddPoint())
        return orders if self.turns or self._failures else [*orders, AddSeeds()]

    def _start(self, run: Run) -> list[Order]:
        run.followers = [each for each in self._queued.pop(run.family).values() if each is not run]
        for follower in run.followers:
            follower.state = State.FOLLOWING
        run.state, run.since, self.turns[run.id] = State.STARTING, self.now, run
        orders: list[Order] = [Start(run.id, [follower.id for follower in run.followers])]
        if run.verdict:
            orders += self._stop(run, run.verdict)
        return orders

    def _rank(self, run: Run) -> tuple[int, int, str]:
        """Under a deadline the fewest steps go first, and otherwise the planned order holds."""
        return run.steps if self.deadline < math.inf else 0, run.place, run.id

    def _enqueue(self, run: Run) -> None:
        run.state, self._queued[run.family][run.id] = State.QUEUED, run
        heapq.heappush(self._order, self._rank(run))

    def _next(self) -> Run | None:
        while self._order:
            run = self.runs[self._order[0][-1]]
            if run.state is State.QUEUED and self._order[0] == self._rank(run):
                return run
            heapq.heappop(self._order)
        return None

    def _is_waited_for(self, run: Run) -> bool:
        """Whether a run with fewer steps waits: a follower, or one that no other makes way for."""
        others = self.turns.values()
        waiting = [r for r in others if r.state is State.STARTING and self._is_unplaced(r)]
        making_way = sum(other.request == TURN_IS_OVER for other in others)
        is_in_the_way = len(waiting) + len(self._queued) > making_way
        waiting = [*waiting, *filter(None, [self._next()])] if is_in_the_way else []
        waiting += (each for each in run.followers if each.state is State.FOLLOWING)
        return any(other.steps < run.steps for other in waiting)

    def _is_unplaced(self, run: Run) -> bool:
        """Whether a starting run lacks a node, as its place may be on one that hasn't come."""
        return self.now > run.since + PLACING_SECONDS or len(self.turns) > self.places

    def _hand_over(self, run: Run, keeping: Collection[str] = ()) -> bool:
        following = [each for each in run.followers if each.state is State.FOLLOWING]
        run.followers = [each for each in following if each.id in keeping]
        for parted in (each for each in following if each.id not in keeping):
            self._enqueue(parted)
        return len(run.followers) < len(following)

    def _take_back(self, run_id: str) -> Run:
        run = self.turns.pop(run_id)
        run.request = None
        self._hand_over(run)
        return run

    def _end(self, run: Run) -> list[Order]:
        self._queued[run.family].pop(run.id, None)
        if not self._queued[run.family]:
            del self._queued[run.family]
        run.state = State.ENDED
        orders: list[Order] = [End(run.id)]
        if self._is_closed:
            return orders
        for heir in self._heirs.pop(run.id, []):
            why = f"the run that seed {heir.seed} starts from didn't finish"
            orders += self._give_up([heir], GiveUp(heir.id, why))
        return orders

    def _stop(self, run: Run, request: Outcome) -> list[Order]:
        """Only an urgent request replaces another."""
        if run.request and (run.request.is_urgent or not request.is_urgent):
            return []
        run.request = request
        return [Stop(run.id, request)]

    def _close(self) -> list[Order]:
        """Start no more turns, and call off those that haven't begun, as it is too late."""
        self._is_closed, at_once = True, replace(TIME_IS_UP, at_once=True)
        unbegun = (run for run in self.turns.values() if run.state is State.STARTING)
        return [order for run in unbegun for order in self._stop(run, at_once)]

    def _stop_all(self, request: Outcome) -> list[Order]:
        self._is_closed, self._leave_at = True, min(self._leave_at, self.now + GRACE_SECONDS)
        return [order for run in self.turns.values() for order in self._stop(run, request)]

    def _failed(self, run: Run, error: str) -> list[Order]:
        """Two seeds with one error stop their config's others, but for those that are past it."""
        (alike := self._failures[run.config, error]).append(run)
        if len(alike) != 2:
            return []
        why = f"seeds {alike[0].seed} and {run.seed} failed with the same error"
        epochs = max(each.epochs for each in alike)
        doomed = (each for each in self._seeds[run.config] if each.epochs <= epochs)
        return self._give_up(doomed, GiveUp(run.id, why))

    def _give_up(self, runs: Iterable[Run], notice: GiveUp) -> list[Order]:
        orders, request = list[Order](), Outcome(Status.INTERRUPTED, notice.why)
        for run in (run for run in runs if run.state is not State.ENDED):
            run.is_given_up = True
            orders += self._stop(run, request) if run.id in self.turns else self._end(run)
        return [notice, *orders] if orders else []
