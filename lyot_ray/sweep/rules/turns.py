"""Shares the time until a deadline among a sweep's runs. Nothing here knows of Ray.

A turn is a run that ends in good order, as `paused`, and goes back into the queue. With no
deadline, each run has one turn, which lasts until the run ends.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from lyot_ray.records import STOPPED, Outcome, Status, Trend
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.planning.plan import PlannedRun
from lyot_ray.sweep.rules.queue import RunQueue

FIRST_ROUND = 0.25
"""The share of the time in which every run has its first turn."""
GROWTH = 2
"""What a turn spent climbing multiplies a run's allowance by."""
SHORTEST_TURN_SECONDS = 30.0
"""A turn takes a few seconds to start, so it is shorter only if an arm would otherwise get none."""
REQUEST_SECONDS = 1.5
"""How long it can take from a worker's report until it hears the answer."""
START_SECONDS, PLACING_SECONDS = 5.0, 60.0
"""The least that a worker takes to begin, and the most that it should."""
TIME_IS_UP = "the time was up"


@dataclass
class Turn:
    run: PlannedRun
    stopped_as: Outcome | None
    """Why the run was stopped, if this is a turn in spare time."""
    given_at: float
    ends_at: float | None = None
    """None until its worker begins."""
    trend: Trend = Trend.NOT_BEGUN
    is_ending: bool = False

    def ending(self, reason: str) -> Outcome:
        """The rule judges a stalled run anew, but another scheduler's verdict stands."""
        if self.stopped_as and self.stopped_as.status is Status.PRUNED:
            return self.stopped_as
        return Outcome(Status.PAUSED, reason)


class Turns:
    """`deadline` is on `clock`. `at_once` gives the number of runs that can train at a time."""

    def __init__(
        self,
        queue: RunQueue,
        stored: Mapping[str, RunRow],
        at_once: Callable[[], int],
        deadline: float = math.inf,
        stopped: Iterable[PlannedRun] = (),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.queue, self.at_once, self.deadline, self.clock = queue, at_once, deadline, clock
        self.rows = dict(stored)
        self.stopped = {run.row.run_id: run for run in stopped}
        self.active: dict[str, Turn] = {}
        self._had: Counter[str] = Counter()
        self._spare_had: Counter[str] = Counter()
        self._allowances: dict[str, float] = {}
        self._is_closing = False
        runs = queue.waiting.values() or self.stopped.values()
        whole = self.seconds_left * at_once()
        configs = len({run.row.config_id for run in runs})
        self._shortest = min(SHORTEST_TURN_SECONDS, whole / 2 / max(configs, 1))
        self._first_allowance = max(FIRST_ROUND * whole / max(len(runs), 1), self._shortest)

    @property
    def seconds_left(self) -> float:
        return self.deadline - self.clock()

    @property
    def is_closing(self) -> bool:
        """Whether it is too late for another turn."""
        return self._is_closing or self.seconds_left < START_SECONDS

    def next_run(self) -> PlannedRun | None:
        """Whose turn is next. A stopped run gets only a place that no other run can use."""
        if self.is_closing:
            return None
        ready, stopped_as = self.queue.ready(), None
        run = next(ready, None) if self.deadline == math.inf else self._neediest(ready, self._had)
        if run is None and len(self.active) < self.at_once():
            run = self._neediest(self.stopped.values(), self._spare_had)
        if run is None:
            return None
        if self.stopped.pop(run.row.run_id, None):
            row = self.rows[run.row.run_id]
            stopped_as = Outcome(Status(row.status), row.reason or "")
            self.queue.add([run])
        self.active[run.row.run_id] = Turn(run, stopped_as, self.clock())
        return run

    def unfinished(self) -> list[PlannedRun]:
        """All runs that may yet train."""
        training = (turn.run for turn in self.active.values())
        return [*training, *self.queue.waiting.values(), *self.stopped.values()]

    def reported(self, run_id: str, trend: Trend, epoch_seconds: float | None) -> Outcome | None:
        """The turn's ending, if the epoch that the run is now training should be its last."""
        turn = self.active[run_id]
        turn.trend = trend
        if turn.ends_at is None:
            turn.ends_at = self.clock() + self._allowance(turn)
        if epoch_seconds is None or turn.is_ending or self.deadline == math.inf:
            return None
        if self.seconds_left < 2 * epoch_seconds + REQUEST_SECONDS:
            self._is_closing, reason = True, TIME_IS_UP
        elif self._must_give_way(turn, is_used_up=self.clock() + epoch_seconds > turn.ends_at):
            reason = "its turn was over"
        else:
            return None
        turn.is_ending = True
        return turn.ending(reason)

    def take_back_unbegun(self) -> list[str]:
        """The runs that were given a turn, and haven't begun it or been told not to."""
        unbegun = [run_id for run_id in self._standing_by() if not self.active[run_id].is_ending]
        for run_id in unbegun:
            self.active[run_id].is_ending = True
        return unbegun

    def ended(self, row: RunRow) -> None:
        turn, run_id = self.active.pop(row.run_id), row.run_id
        self.rows[run_id] = row
        (self._spare_had if turn.stopped_as else self._had)[run_id] += 1
        if row.status in STOPPED:
            self._allowances.pop(run_id, None)
        elif turn.trend is Trend.CLIMBING:
            self._allowances[run_id] = GROWTH * self._allowances.get(run_id, self._first_allowance)
        if self.deadline < math.inf and row.epochs < turn.run.config.max_epochs:
            if row.status == Status.PAUSED:
                self.queue.add([turn.run])
            elif row.status in STOPPED:
                self.stopped[run_id] = turn.run

    def _neediest(self, runs: Iterable[PlannedRun], had: Counter[str]) -> PlannedRun | None:
        """By turns in this command and then by steps, so that short commands take turns too."""

        def need(run: PlannedRun) -> tuple[int, int]:
            row = self.rows.get(run.row.run_id, run.row)
            return had[row.run_id], row.steps

        return min(runs, key=need, default=None)

    def _allowance(self, turn: Turn) -> float:
        """At most an even share of the time left, among the runs still to come in this round."""
        run_id, at_once = turn.run.row.run_id, self.at_once()
        if turn.stopped_as:
            had, others = self._spare_had, [*self.stopped]
        else:
            had, others = self._had, [*self.queue.waiting, *self._standing_by()]
        wanted = self._allowances.get(run_id, self._first_allowance)
        unserved = sum(had[other] <= had[run_id] for other in others if other != run_id)
        share = self.seconds_left / math.ceil((unserved + 1) / at_once) if unserved else math.inf
        return max(min(wanted, share), self._shortest)

    def _must_give_way(self, turn: Turn, is_used_up: bool) -> bool:
        """Only to a run that is waiting, and for which no other is giving way already."""
        leaving = sum(each.is_ending for each in self.active.values())
        # On a cluster, a run may have been given a place on a node that hasn't come.
        long_ago = self.clock() - PLACING_SECONDS
        unplaced = sum(self.active[run_id].given_at < long_ago for run_id in self._standing_by())
        waiting = max(len(self.active) - self.at_once(), unplaced or -math.inf) - leaving
        waiting += sum(1 for _ in self.queue.ready())
        if turn.stopped_as:
            return waiting + is_used_up * len(self.stopped) > 0
        # A run that follows a sibling needs a turn too, or it would have no score.
        return is_used_up and (waiting > 0 or self.queue.has_followers(turn.run.row.run_id))

    def _standing_by(self) -> list[str]:
        return [run_id for run_id, turn in self.active.items() if turn.ends_at is None]
