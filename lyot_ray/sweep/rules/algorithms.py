"""A sweep's scheduler and search algorithm, checked before anything trains."""

import json
from dataclasses import dataclass
from typing import Any

from lyot_ray.errors import InputError, unknown
from lyot_ray.records import FINISHED, Status
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.reading import read_history
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.planning import sampling
from lyot_ray.sweep.planning.plan import PlannedRun, Planner
from lyot_ray.sweep.rules.reports import reported_names


@dataclass(frozen=True)
class Algorithms:
    """`scheduler` is the space's own, if any. `left` counts runs that a searcher will add."""

    planner: Planner
    folder: SweepFolder
    example: PlannedRun
    scheduler: Any
    points_left: int

    @property
    def left(self) -> int:
        return self.points_left * len(self.planner.seeds)

    @property
    def unproposed(self) -> list[PlannedRun]:
        """A stand-in for each of those."""
        return [self.example] * self.left

    def final_value(self, row: RunRow) -> float | None:
        """What a finished run scored on the searcher's metric, in its last epoch.

        One that didn't solve the task is charged its whole budget, however soon it was stopped.
        """
        if row.status not in FINISHED or not (history := read_history(self.folder, row.run_id)):
            return None
        last, metric = history[-1], self.planner.space.searcher.metric
        if metric in last.scores:
            return last.scores[metric].value
        clocks = {"epoch": row.epochs, "step": row.steps, "train_seconds": row.train_seconds}
        charged = 1 if row.status == Status.SOLVED else row.max_epochs / row.epochs
        return clocks[metric] * charged if metric in clocks else row.stage


def checked_algorithms(planner: Planner, runs: list[PlannedRun], folder: SweepFolder) -> Algorithms:
    space, scheduler, points_left = planner.space, None, 0
    if space.searcher is None:
        example = runs[0]
    else:
        example = _prepare_searcher(planner)
        points_left = _points_left(planner, runs)
    if space.scheduler is not None:
        from lyot_ray.sweep.rules.schedulers import checked_scheduler

        names = [reported_names(run.config) for run in (example, *runs)]
        scheduler = checked_scheduler(space.scheduler, set.intersection(*names))
    return Algorithms(planner, folder, example, scheduler, points_left)


def _points_left(planner: Planner, runs: list[PlannedRun]) -> int:
    """Those that `samples` still asks for, as far as the samplers have any to give."""
    variables, samples = planner.variables(next(iter(planner.arms))), planner.space.samples
    tried = [json.loads(run.row.varied) for run in {r.row.config_id: r for r in runs}.values()]
    size = sampling.count_points(variables)
    if size is None or size >= samples + len(tried):
        return max(samples - len(tried), 0)
    if size < samples:
        planner.notes.append(f"samples={samples}, but the samplers have only {size} point(s)")
    within = sum(all(variables[key].is_valid(point[key]) for key in point) for point in tried)
    return max(min(samples - len(tried), size - within), 0)


def _prepare_searcher(planner: Planner) -> PlannedRun:
    """Hand the searcher its variables. Returns one run that it could propose."""
    from ray.tune.search import Searcher

    from lyot_ray.sweep.rules.schedulers import DEFAULT_METRIC, DEFAULT_MODE

    searcher, (arm, *others) = planner.space.searcher, planner.arms
    name, variables = type(searcher).__name__, planner.variables(arm)
    if not isinstance(searcher, Searcher):
        raise InputError(f"searcher must be a ray.tune.search.Searcher, not {name}")
    if name in ("Repeater", "TuneBOHB"):
        why = "seeds are repeated for it" if name == "Repeater" else "BOHB pauses trials"
        raise InputError(f"{name} can't work here: {why}")
    if others:
        raise InputError(f"{name} searches one arm at a time: choose it with --arm")
    if not variables or any(isinstance(value, dict) for value in variables.values()):
        raise InputError(f"{name} needs samplers, such as tune.choice, and can't follow a grid")
    example = planner.runs_at(arm, planner.points(arm, 1)[0])[0]
    metric, mode = searcher.metric or DEFAULT_METRIC, searcher.mode or DEFAULT_MODE
    if not isinstance(metric, str) or metric not in reported_names(example.config):
        raise unknown(f"metric for {name}", str(metric), reported_names(example.config))
    try:
        accepted = searcher.set_search_properties(metric, mode, dict(variables))
    except ValueError as error:
        raise InputError(f"{name} can't search these samplers: {error}") from None
    if not accepted:
        raise InputError(f"{name} must take its samplers from the space, not from `space=`")
    return example
