"""Drives a space's searcher. A point is a config, scored by its mean over the seeds."""

import json
import uuid
from contextlib import suppress
from statistics import fmean
from typing import Any

from ray.tune.search import Searcher

from lyot_ray.errors import InputError, unknown, warn
from lyot_ray.records import FINISHED, Status
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.queue import enqueue
from lyot_ray.store.reading import read_history
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.planning import sampling
from lyot_ray.sweep.planning.plan import PlannedRun, Planner
from lyot_ray.sweep.rules.reports import reported_names
from lyot_ray.sweep.rules.schedulers import DEFAULT_METRIC, DEFAULT_MODE

MOST_WASTED_POINTS = 200
"""A searcher that proposes nothing new this many times in a row has run out."""
REFUSED = {"Repeater": "seeds are repeated for it", "TuneBOHB": "BOHB pauses trials"}


class Search:
    """A searcher's progress.

    `runs` are the runs of the points that it proposed before, which go on like a grid's.
    """

    def __init__(self, planner: Planner, folder: SweepFolder, stored: dict[str, RunRow]) -> None:
        self.planner, self.folder, self.rows = planner, folder, dict(stored)
        self.searcher, self.arm = planner.space.searcher, next(iter(planner.arms))
        self.variables = planner.variables(self.arm)
        self._prepare_searcher()
        by_point: dict[str, set[str]] = {}
        for row in stored.values():
            by_point.setdefault(row.varied, set()).add(row.run_id)
        points = {v: p for v in by_point if (p := json.loads(v)).keys() == self.variables.keys()}
        self.runs = planner.plan(list(points.values()))
        self.points_left = self._points_left(list(points.values()))
        self._open: dict[str, set[str]] = {}
        self._unfinished: set[str] = set()
        if not self.points_left:
            return
        for varied, point in points.items():
            if (score := self._score(by_point[varied])) is not None:
                with suppress(NotImplementedError, ValueError):  # not every searcher can be told
                    self.searcher.add_evaluated_point(point, score)

    @property
    def unproposed(self) -> list[PlannedRun]:
        """A stand-in for each run that the searcher will add."""
        return self.examples * self.points_left

    def next_runs(self) -> list[PlannedRun]:
        """The runs of the searcher's next point, or none if it has ended or waits for scores."""
        if not self.points_left:
            return []
        for _ in range(MOST_WASTED_POINTS):
            point = self.searcher.suggest(name := f"point-{uuid.uuid4().hex}")
            if point == Searcher.FINISHED:
                self.points_left = 0
            if not isinstance(point, dict):
                return []
            # A seeded searcher starts over in each command, so points it has tried don't count.
            if runs := self._new_runs(name, point):
                self.points_left -= 1
                with suppress(OSError):
                    enqueue(self.folder, [run.row for run in runs])
                return runs
        warn(f"the searcher has no new point to propose, so {self.points_left} stay untried")
        self.points_left = 0
        return []

    def run_ended(self, row: RunRow) -> None:
        self.rows[row.run_id] = row
        self._unfinished.discard(row.run_id)
        self._close_finished_points()

    def _prepare_searcher(self) -> None:
        inner = getattr(self.searcher, "searcher", self.searcher)  # within a ConcurrencyLimiter
        if not isinstance(self.searcher, Searcher):
            kind = type(self.searcher).__name__
            raise InputError(f"searcher must be a ray.tune.search.Searcher, not {kind}")
        for name in (type(self.searcher).__name__, type(inner).__name__):
            if name in REFUSED:
                raise InputError(f"{name} can't work here: {REFUSED[name]}")
        if len(self.planner.arms) > 1:
            raise InputError(f"{name} searches one arm at a time: choose it with --arm")
        if not self.variables or any(isinstance(each, dict) for each in self.variables.values()):
            raise InputError(f"{name} needs samplers, such as tune.choice, and can't follow a grid")
        self.examples = self.planner.runs_at(self.arm, self.planner.points(self.arm, 1)[0])
        self.metric, mode = inner.metric or DEFAULT_METRIC, inner.mode or DEFAULT_MODE
        if str(self.metric) not in (known := reported_names(self.examples[0].config)):
            raise unknown(f"metric for {name}", str(self.metric), known)
        try:
            accepted = self.searcher.set_search_properties(self.metric, mode, dict(self.variables))
        except ValueError as error:
            raise InputError(f"{name} can't search these samplers: {error}") from None
        if not accepted:
            raise InputError(f"{name} must take its samplers from the space, not from `space=`")

    def _points_left(self, tried: list[dict[str, Any]]) -> int:
        """The points that `samples` still asks for, as far as the samplers have any to give."""
        samples, size = self.planner.space.samples, sampling.count_points(self.variables)
        if size is None or size >= samples + len(tried):
            return max(samples - len(tried), 0)
        if size < samples:
            warn(f"samples={samples}, but the samplers have only {size} point(s)")
        within = sum(all(self.variables[k].is_valid(point[k]) for k in point) for point in tried)
        return max(min(samples - len(tried), size - within), 0)

    def _new_runs(self, name: str, point: dict[str, Any]) -> list[PlannedRun]:
        try:
            runs = self.planner.runs_at(self.arm, point)
            if runs[0].gate.skip:
                raise InputError(runs[0].gate.skip)
        except InputError as error:
            warn(f"the searcher's point {point} is left out: {error}")
            runs = []
        self._open[name] = {run.row.run_id for run in runs}
        new = [run for run in runs if run.row.run_id not in self.rows.keys() | self._unfinished]
        self._unfinished |= {run.row.run_id for run in new}
        self._close_finished_points()
        return new

    def _close_finished_points(self) -> None:
        for name in [name for name, runs in self._open.items() if not runs & self._unfinished]:
            score = self._score(self._open.pop(name))
            result = None if score is None else {self.metric: score}
            self.searcher.on_trial_complete(name, result, error=score is None)

    def _score(self, run_ids: set[str]) -> float | None:
        values = (final_value(self.folder, self.rows[run_id], self.metric) for run_id in run_ids)
        return fmean(known) if (known := [v for v in values if v is not None]) else None


def final_value(folder: SweepFolder, row: RunRow, metric: str) -> float | None:
    """A metric's value in a finished run's last epoch.

    An unsolved run is charged its whole budget.
    """
    if row.status not in FINISHED or not (history := read_history(folder, row.run_id)):
        return None
    if metric in history[-1].scores:
        return history[-1].scores[metric].value
    clocks = {"epoch": row.epochs, "step": row.steps, "train_seconds": row.train_seconds}
    charged = 1 if row.status == Status.SOLVED else row.max_epochs / row.epochs
    return clocks[metric] * charged if metric in clocks else row.stage
