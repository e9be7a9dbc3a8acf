"""Deletes runs, or only their checkpoints, from sweeps that nobody is running."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from lyot_ray.errors import InputError, warn
from lyot_ray.records import Status
from lyot_ray.runs.files import run_files
from lyot_ray.runs.lookup import StoredRun
from lyot_ray.settings import SOURCE
from lyot_ray.store.claim import Notify, SweepIsRunningError, claim
from lyot_ray.store.folder import SweepFolder, by_epoch
from lyot_ray.store.identity import sibling_key
from lyot_ray.store.location import Location
from lyot_ray.store.queue import planned_runs, trim_queue
from lyot_ray.store.reading import ABANDONED, all_sweeps, read_runs
from lyot_ray.store.row_writer import RowWriter
from lyot_ray.store.schema import SCHEMAS


@dataclass(frozen=True)
class Deletion:
    """Files to delete.

    `run` is None for shared checkpoints, which go with the last of their siblings' own.
    """

    folder: SweepFolder
    run: StoredRun | None
    places: Sequence[Location]
    bytes: int


def remove_runs(
    runs: Sequence[StoredRun],
    *,
    only_checkpoints: bool,
    agrees: Callable[[Sequence[Deletion]], bool],
    notify: Notify,
) -> list[Deletion]:
    """Returns what was deleted, which is nothing unless the caller `agrees` to all of it."""
    if not only_checkpoints and any(run.epoch for run in runs):
        raise InputError("RUN@EPOCH is one checkpoint, which only --checkpoints deletes")
    sweeps = defaultdict(list)
    for run in _whole_if_none_stays(runs):
        sweeps[run.folder].append(run)
    with ExitStack() as claims:
        for folder in sweeps:
            try:
                claims.enter_context(claim(folder, notify))
            except SweepIsRunningError:
                message = f"the sweep {folder.name!r} is running: stop it, or wait for it"
                raise InputError(message) from None
        plan = [d for each in sweeps.items() for d in _plan(*each, only_checkpoints) if d.places]
        _warn_of_dependants(plan, only_checkpoints)
        _warn_of_tested_weights(plan)
        if not plan or not agrees(plan):
            return []
        for deletion in plan:
            for place in deletion.places:  # a run's row is last, so a broken-off rm can be repeated
                place.delete()
        # Only now is anything written, as the disk may have been full.
        if only_checkpoints:
            for deletion in plan:
                if deletion.run and not deletion.run.epoch:
                    _forget_checkpoints(deletion.run)
        for folder, own in sweeps.items():
            if not only_checkpoints:
                _forget_unstarted_seeds(folder, own)
            if not planned_runs(folder):
                folder.cache.delete()
                folder.bases.delete()
            _delete_empty_folders(folder)
    return plan


def _whole_if_none_stays(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Naming each checkpoint of a run is naming the run, so that what they share goes too."""
    named: dict[tuple[SweepFolder, str], dict[int | None, StoredRun]] = defaultdict(dict)
    for run in runs:
        named[run.folder, run.row.run_id][run.epoch] = run
    found = []
    for (folder, run_id), own in named.items():
        first, *_ = own.values()
        is_whole = None in own or own.keys() >= by_epoch(folder.checkpoints(run_id)).keys()
        found += [replace(first, epoch=None)] if is_whole else list(own.values())
    return found


def _plan(folder: SweepFolder, runs: Sequence[StoredRun], only_checkpoints: bool) -> list[Deletion]:
    def deletion(run: StoredRun | None, places: Sequence[Location]) -> Deletion:
        return Deletion(folder, run, places, sum(sum(p.sizes().values()) for p in places))

    files, plan = run_files(folder, [run.row for run in runs]), []
    for run in runs:
        own, checkpoints = files[run.row.run_id], folder.checkpoints(run.row.run_id)
        own = [place for place in own if place == checkpoints or not only_checkpoints]
        plan.append(deletion(run, [run.checkpoint()] if run.epoch else own))
    whole = {run.row.run_id for run in runs if not run.epoch}
    others = {child.name for child in (folder.root / "checkpoints").children()} - whole
    needed = {sibling_key(row) for row in read_runs(folder) if row.run_id in others}
    if any(row.run_id not in whole for row in planned_runs(folder)):
        needed.add(folder.cache.name)
    shared = (folder.root / "shared").children() if whole else []
    if whole and folder.cache.name not in needed and folder.bases.exists():
        shared = [*shared, folder.bases]
    return [*plan, deletion(None, [place for place in shared if place.name not in needed])]


def _warn_of_tested_weights(plan: Sequence[Deletion]) -> None:
    for run in (each.run for each in plan):
        if run and run.epoch and run.epoch == run.row.tested_epoch:
            warn(f"{run} has the weights that got the run's test score")


def _warn_of_dependants(plan: Sequence[Deletion], only_checkpoints: bool) -> None:
    """Warn of the runs, in any sweep, that have yet to start from a checkpoint about to go."""
    if not plan:
        return
    going = [each.run for each in plan if each.run]
    gone = set() if only_checkpoints else {(run.folder, run.row.run_id) for run in going}
    for folder in all_sweeps(plan[0].folder.results, starting=True):
        for row in (row for row in planned_runs(folder) if (folder, row.run_id) not in gone):
            config = json.loads(row.config)
            if row.epochs or not (config["init"] or config["fork"]):
                continue
            for parent in going:
                if _starts_from(config, parent):
                    child = StoredRun(folder, row)
                    warn(
                        f"{child} starts from a checkpoint of {parent}, and its command needs that"
                    )


def _starts_from(config: Mapping[str, Any], run: StoredRun) -> bool:
    if fork := config["fork"]:
        return bool(fork["run"] == run.row.run_id and run.epoch in (None, fork["epoch"]))
    if config["init"]["arm"]:
        return bool((config["init"][SOURCE], config["seed"]) == (run.row.config_id, run.row.seed))
    # By its content, as the sweep may have moved, and one on S3 is read from a copy.
    file = run.folder.checkpoints(run.row.run_id) / Path(config["init"]["checkpoint"]).name
    is_going = file.exists() and (not run.epoch or file == run.checkpoint())
    return is_going and sha256(file.read()).hexdigest().startswith(config["init"][SOURCE])


def _forget_unstarted_seeds(folder: SweepFolder, runs: Sequence[StoredRun]) -> None:
    """Drop queued seeds with the last run of their config or sweep, as no RUN names them."""
    gone, staying = {run.row.run_id for run in runs}, {row.config_id for row in read_runs(folder)}
    emptied = {run.row.config_id for run in runs} - staying
    trim_queue(folder, lambda r: bool(staying) and not {r.config_id, r.run_id} & (emptied | gone))


def _forget_checkpoints(run: StoredRun) -> None:
    for row in read_runs(run.folder, run.row.run_id):
        current = row.ended(ABANDONED) if row.status == Status.RUNNING else row
        RowWriter(run.folder, current).update(checkpoint=None, best_checkpoint=None)


def _delete_empty_folders(folder: SweepFolder) -> None:
    """pandas can't read an empty table, and a folder with no `runs` is no sweep."""
    for place in (folder.root / name for name in (*SCHEMAS, "checkpoints", "shared", "errors")):
        if not place.children():
            place.delete()
