"""A sweep's scheduler and search algorithm, checked before anything trains."""

from dataclasses import dataclass
from typing import Any

from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import InputError, unknown
from lyot_ray.records import Status
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.reading import read_history
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep import sampling
from lyot_ray.sweep.plan import PlannedRun, Planner
from lyot_ray.sweep.stopping.reports import reported_names


@dataclass(frozen=True)
class Algorithms:
    """`scheduler` is None for the default rule. `left` counts runs that a searcher will add."""

    planner: Planner
    folder: SweepFolder
    example: RunConfig
    scheduler: Any
    points_left: int

    @property
    def left(self) -> int:
        return self.points_left * len(self.planner.seeds)

    def final_value(self, row: RunRow) -> float | None:
        """What a finished run scored on the searcher's metric, in its last epoch."""
        if row.status in (Status.RUNNING, Status.INTERRUPTED, Status.FAILED, Status.SKIPPED):
            return None
        last, metric = read_history(self.folder, row.run_id)[-1], self.planner.space.searcher.metric
        clocks = {"epoch": row.epochs, "step": row.steps, "stage": row.stage}
        if metric in last.scores:
            return last.scores[metric].value
        return {**clocks, "train_seconds": row.train_seconds}[metric]


def checked_algorithms(planner: Planner, runs: list[PlannedRun], folder: SweepFolder) -> Algorithms:
    space, scheduler, points_left = planner.space, None, 0
    if space.searcher is None:
        example = runs[0].config
    else:
        example = _prepare_searcher(planner)
        points_left = max(space.samples - len({run.row.config_id for run in runs}), 0)
    if space.scheduler is not None:
        from lyot_ray.sweep.stopping.schedulers import checked_scheduler

        names = [reported_names(config) for config in (example, *(run.config for run in runs))]
        scheduler = checked_scheduler(space.scheduler, set.intersection(*names))
    return Algorithms(planner, folder, example, scheduler, points_left)


def _prepare_searcher(planner: Planner) -> RunConfig:
    """Hand the searcher its variables. Returns one config that it could propose."""
    from ray.tune.search import Searcher

    from lyot_ray.sweep.stopping.schedulers import DEFAULT_METRIC, DEFAULT_MODE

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
    example = planner.runs_at(arm, sampling.points(variables, 1)[0])[0].config
    metric, mode = searcher.metric or DEFAULT_METRIC, searcher.mode or DEFAULT_MODE
    if not isinstance(metric, str) or metric not in reported_names(example):
        raise unknown(f"metric for {name}", str(metric), reported_names(example))
    try:
        accepted = searcher.set_search_properties(metric, mode, dict(variables))
    except ValueError as error:
        raise InputError(f"{name} can't search these samplers: {error}") from None
    if not accepted:
        raise InputError(f"{name} must take its samplers from the space, not from `space=`")
    return example
