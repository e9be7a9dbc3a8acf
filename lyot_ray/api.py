"""The Python API: train one config without Ray, and load a store as a data frame."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lyot_ray.errors import InputError, unknown
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location
from lyot_ray.store.reading import add_missing_columns, find_sweeps, read_runs
from lyot_ray.store.schema import SCHEMAS, RunRow

if TYPE_CHECKING:
    import pandas


def train(
    settings: Mapping[str, Any] | None = None,
    *,
    profile: str = "laptop",
    results: str | os.PathLike[str] = "results",
    sweep: str = "python",
    arm: str = "default",
) -> RunRow:
    """Train one config in this process, and return its row of the `runs` table.

    `settings` are those of an arm, and may include `seed`. The run is recorded in the store as
    `lyot tune` would record it, so the same call continues it, or returns at once if it is done.
    """
    from lyot_ray.config.resolve import resolve
    from lyot_ray.store.claim import claim
    from lyot_ray.sweep.checks import Checker
    from lyot_ray.sweep.cluster.capacity import Capacity
    from lyot_ray.sweep.plan import PlannedRun
    from lyot_ray.sweep.rows import new_row
    from lyot_ray.sweep.sampling import separate
    from lyot_ray.sweep.stopping.stall_observer import StallObserver
    from lyot_ray.training.process import callers_settings_kept
    from lyot_ray.training.run import execute

    if not isinstance(settings, Mapping | None):
        raise InputError(
            f"train takes one config as a dict of settings, not a {type(settings).__name__}; "
            "`lyot tune FILE` runs a search space"
        )
    if variables := separate(settings or {})[1]:
        raise InputError(f"train takes one value of {min(variables)}; `lyot tune FILE` runs a grid")
    config = resolve(profile, settings or {})
    folder = SweepFolder(Location.parse(results), sweep)
    folder.results.check_usable()
    run = PlannedRun(config, new_row(config, sweep, arm, {}), Checker().check(config))
    if run.gate.skip or config.workers > 1:
        raise InputError(run.gate.skip or "more than one worker takes Ray: use `lyot tune`")
    if run.gate.warning:
        warnings.warn(run.gate.warning, stacklevel=2)
    device = "cuda" if "GPU" in Capacity.of_this_machine().worker_resources(config) else "cpu"
    with claim(folder, notify=print), callers_settings_kept():
        stored = {row.run_id: row for row in read_runs(folder)}
        if other := {row.profile for row in stored.values()} - {profile}:
            raise InputError(f"the sweep {sweep!r} has the {other.pop()} profile: name another")
        add_missing_columns(folder)
        if run.is_due(stored.get(config.run_id), early_stop=config.stall is not None):
            try:
                execute(config, folder, run.row, StallObserver(), device)
            finally:
                folder.temporary.delete()
    return read_runs(folder, config.run_id)[0]


def load(
    table: str = "runs", *, results: str | os.PathLike[str] = "results", sweep: str | None = None
) -> pandas.DataFrame:
    """`runs`, `metrics` or `predictions`, of one sweep or of all."""
    from lyot_ray.store.query import query

    if table not in SCHEMAS:
        raise unknown("table", table, SCHEMAS)
    folders = find_sweeps(Location.parse(results), *([] if sweep is None else [sweep]))
    return query(folders, f"FROM {table}").to_pandas()
