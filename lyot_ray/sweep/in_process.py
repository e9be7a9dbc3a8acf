"""Trains one config in the caller's own process, with no Ray, and records it as a sweep would."""

from collections.abc import Mapping
from typing import Any

from lyot_ray.analysis.grids import near_twins
from lyot_ray.config.resolve import resolve
from lyot_ray.errors import InputError, warn
from lyot_ray.runs.lookup import NamedRuns
from lyot_ray.store.claim import claim
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.reading import read_runs
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.planning.capacity import Capacity
from lyot_ray.sweep.planning.checks import Checker
from lyot_ray.sweep.planning.forks import check_forks
from lyot_ray.sweep.planning.mending import mend, tidy
from lyot_ray.sweep.planning.own_classes import check_own_classes, unrecorded
from lyot_ray.sweep.planning.plan import PlannedRun
from lyot_ray.sweep.planning.profile_choice import check_one_profile
from lyot_ray.sweep.planning.rows import new_row
from lyot_ray.sweep.planning.sampling import separate
from lyot_ray.sweep.planning.slots import Slots
from lyot_ray.sweep.rules.observer import RunObserver
from lyot_ray.training.process import callers_settings_kept
from lyot_ray.training.run import execute


def train_here(
    settings: Mapping[str, Any] | None, profile: str, folder: SweepFolder, arm: str
) -> RunRow:
    if not isinstance(settings, Mapping | None):
        raise InputError(
            f"train takes one config as a dict of settings, not a {type(settings).__name__}; "
            "run_sweep or `lyot tune FILE` runs a search space"
        )
    if variables := separate(settings or {})[1]:
        raise InputError(f"train takes one value of {min(variables)}; `lyot tune FILE` runs a grid")
    folder.results.check_usable()
    config = resolve(profile, settings or {}, store=NamedRuns(folder.results))
    check_forks([config], folder)
    sweep = folder.name
    run = PlannedRun(config, new_row(config, sweep, arm, {}), Checker().check(config))
    if run.gate.skip or config.workers > 1:
        raise InputError(run.gate.skip or "more than one worker takes Ray: use `lyot tune`")
    if run.gate.warning:
        warn(run.gate.warning)
    asked = Slots(Capacity.of_this_machine(), [config], is_local=True).resources(config)
    config, device = config.with_threads(int(asked["CPU"])), "cuda" if "GPU" in asked else "cpu"
    with claim(folder, notify=print), callers_settings_kept():
        check_one_profile(read_runs(folder), profile, sweep)
        tidy(folder, profile)
        stored = {row.run_id: row for row in read_runs(folder)}
        mend(folder, [run], stored, warn)
        for note in near_twins([*stored.values(), run.row]):
            warn(note)
        if run.is_due(stored.get(config.run_id), early_stop=config.stall is not None):
            if config.metrics:  # any other class that raises ends the run by itself
                check_own_classes([run])
            try:
                execute(config, folder, run.row, RunObserver(config, folder), device)
            finally:
                folder.temporary.delete()
        elif late := unrecorded(run, stored[config.run_id]):
            warn(late)
    return read_runs(folder, config.run_id)[0]
