"""Trains one config in the caller's own process, with no Ray, and records it as a sweep would."""

from collections.abc import Mapping, Sequence
from typing import Any

from lyot_ray.config.profiles import DEFAULT_PROFILES
from lyot_ray.errors import InputError, warn
from lyot_ray.fingerprint import each_class_hashed_once
from lyot_ray.store.claim import claim
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.reading import read_runs
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.planning.capacity import Capacity
from lyot_ray.sweep.planning.checks import Checker
from lyot_ray.sweep.planning.continuity import check_continuity
from lyot_ray.sweep.planning.disk import check_disk, needed_bytes
from lyot_ray.sweep.planning.matching import StoredRuns
from lyot_ray.sweep.planning.mending import mend, score_new_benchmarks, tidy
from lyot_ray.sweep.planning.own_classes import check_own_classes
from lyot_ray.sweep.planning.plan import PlannedRun
from lyot_ray.sweep.planning.profile_choice import check_one_profile, profile_in_use, suited_profile
from lyot_ray.sweep.planning.rows import new_row
from lyot_ray.sweep.planning.sampling import separate
from lyot_ray.sweep.planning.slots import Slots
from lyot_ray.sweep.planning.starts import check_awaited, check_start
from lyot_ray.sweep.rules.observer import RunObserver
from lyot_ray.training.process import callers_settings_kept
from lyot_ray.training.run import execute


def train_here(
    settings: Mapping[str, Any] | None,
    profile: str,
    folder: SweepFolder,
    arm: str,
    vouch: Sequence[str] = (),
) -> RunRow:
    if not isinstance(settings, Mapping | None):
        raise InputError(
            f"train takes one config as a dict of settings, not a {type(settings).__name__}; "
            "run_sweep or `lyot tune FILE` runs a search space"
        )
    if variables := separate(settings or {})[1]:
        raise InputError(f"train takes one value of {min(variables)}; `lyot tune FILE` runs a grid")
    folder.results.check_usable()
    with callers_settings_kept(), each_class_hashed_once():
        store = StoredRuns(folder, read_runs(folder), vouch)
        if profile == "auto":
            profile = profile_in_use(store.rows) or _suited_profile(folder)
        config = store.resolve(profile, settings or {})
        (row,) = store.with_their_ids(config, [new_row(config, folder.name, arm, {})], [arm])
        check_start({row.run_id: config}, folder)
        _train(PlannedRun(config, row, Checker().check(config), config.stall is not None), store)
    return read_runs(folder, row.run_id)[0]


def _suited_profile(folder: SweepFolder) -> str:
    return suited_profile(DEFAULT_PROFILES, Capacity.of_this_machine(), folder.name, ())[0]


def _train(run: PlannedRun, store: StoredRuns) -> None:
    config, row, folder = run.config, run.row, store.folder
    if run.gate.skip or config.workers > 1:
        raise InputError(run.gate.skip or "more than one worker takes Ray: use `lyot tune`")
    if run.gate.warning:
        warn(run.gate.warning)
    asked = Slots(capacity := Capacity.of_this_machine(), [config], is_local=True).resources(config)
    config, device = config.with_threads(int(asked["CPU"])), "cuda" if "GPU" in asked else "cpu"

    def is_due() -> bool:
        return run.is_due(next(iter(read_runs(folder, row.run_id)), None))

    check_one_profile(store.rows, config.profile, folder.name)
    due = [run] if is_due() else []
    capacity.runs_at_once(config)
    check_awaited(due, store.rows, folder)
    check_disk(needed_bytes(due, {each.run_id: each for each in store.rows}), folder)
    check_own_classes(due)
    adoptions = check_continuity([run], store, {each.row.config_id for each in due})
    with claim(folder, notify=print):
        tidy(folder, config.profile, adoptions)
        stored = {each.run_id: each for each in read_runs(folder)}
        mend(folder, [run], stored, warn)
        score_new_benchmarks(folder, [run], stored, lambda _: None)
        if is_due():  # another command may have trained it before the claim
            execute(config, folder, row, RunObserver(config, folder, row.run_id), device)
