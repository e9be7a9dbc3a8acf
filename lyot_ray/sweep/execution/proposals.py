"""Feeds Tune its trials: the planned runs first, then what the space's own searcher proposes."""

import json
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any

from ray.tune.search import Searcher

from lyot_ray.errors import InputError
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.planning.plan import PlannedRun
from lyot_ray.sweep.rules.algorithms import Algorithms

MOST_WASTED_POINTS = 200
"""A searcher that proposes nothing new this many times in a row has run out."""


class Proposals(Searcher):
    """`propose` gives a trial's config, None if it has none just now, or `Searcher.FINISHED`."""

    def __init__(self, propose: Callable[[], Any]) -> None:
        super().__init__()
        self.propose = propose

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher for a restore that we never ask for

    def suggest(self, trial_id: str) -> Any:
        return self.propose()

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The driver tells the search instead, once the run's row is final."""

    def save(self, checkpoint_path: str) -> None:
        """The store is the record, so Tune has nothing to save."""


class PointSearch:
    """Drives one of Tune's searchers. A point is a config, scored by its mean over the seeds."""

    def __init__(
        self, algorithms: Algorithms, note: Callable[[str], None], earlier: Sequence[RunRow]
    ) -> None:
        self.algorithms, self.note, self.left = algorithms, note, algorithms.points_left
        self.searcher: Searcher = algorithms.planner.space.searcher
        self.rows = {row.run_id: row for row in earlier}
        self.open: dict[str, set[str]] = {}
        self.unfinished: set[str] = set()
        self.noted: set[str] = set()
        self.wasted = 0
        for varied in {row.varied for row in earlier}:
            score = self._score({row.run_id for row in earlier if row.varied == varied})
            if score is not None:
                with suppress(NotImplementedError, ValueError):  # not every searcher can be told
                    self.searcher.add_evaluated_point(json.loads(varied), score)

    def next_runs(self) -> list[PlannedRun]:
        """Empty if the searcher has ended, or waits for scores. Tune would be slow to ask again."""
        while self.left:
            point = self.searcher.suggest(name := f"point-{uuid.uuid4().hex}")
            if point == Searcher.FINISHED:
                self.left = 0
            if not isinstance(point, dict):
                break
            if runs := self._new_runs(name, point):
                return runs
        return []

    def _new_runs(self, name: str, point: dict[str, Any]) -> list[PlannedRun]:
        planner = self.algorithms.planner
        try:
            runs = planner.runs_at(next(iter(planner.arms)), point)
            if runs[0].gate.skip:
                raise InputError(runs[0].gate.skip)
        except InputError as error:
            if (note := f"the searcher's point {point} is left out: {error}") not in self.noted:
                self.noted.add(note)
                self.note(f"warning: {note}")
            runs = []
        self.open[name] = {run.row.run_id for run in runs}
        new = [run for run in runs if run.row.run_id not in self.rows.keys() | self.unfinished]
        self.unfinished |= {run.row.run_id for run in new}
        # A seeded searcher starts over in each command, so points it has tried don't count.
        self.wasted, self.left = 0 if new else self.wasted + 1, self.left - bool(new)
        if self.wasted > MOST_WASTED_POINTS:
            self.note(f"The searcher has no new point to propose, so {self.left} stay untried.")
            self.left = 0
        self._close_finished_points()
        return new

    def run_ended(self, row: RunRow) -> None:
        self.rows[row.run_id] = row
        self.unfinished.discard(row.run_id)
        self._close_finished_points()

    def _close_finished_points(self) -> None:
        for name in [name for name, runs in self.open.items() if not runs & self.unfinished]:
            score = self._score(self.open.pop(name))
            result = None if score is None else {self.searcher.metric: score}
            self.searcher.on_trial_complete(name, result, error=score is None)

    def _score(self, run_ids: set[str]) -> float | None:
        values = [self.algorithms.final_value(self.rows[run_id]) for run_id in run_ids]
        known = [value for value in values if value is not None]
        return fmean(known) if known else None
