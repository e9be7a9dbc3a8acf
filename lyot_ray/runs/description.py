"""One run in full, and what differs between two."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import groupby
from typing import Any

from lyot_ray.analysis.grids import run_settings
from lyot_ray.analysis.labels import config_label
from lyot_ray.analysis.sameness import TRACED, common_epochs
from lyot_ray.records import EpochRecord, Outcome, Status
from lyot_ray.runs.files import run_files
from lyot_ray.runs.lookup import StoredRun
from lyot_ray.runs.repeat import repeat_command
from lyot_ray.store.curves import Curves
from lyot_ray.store.folder import by_epoch
from lyot_ray.store.reading import read_history, without_dead_paths
from lyot_ray.store.schema import RunRow

OUTCOME = ("status", "epochs", "steps", "stage", "eval_acc", "test_acc")
PROVENANCE = ("code_version", "library_versions", "hardware")

Record = dict[str, Any]


def describe_run(run: StoredRun) -> Record:
    """A run's row, with `settings`, `stages`, `files` and the `command` that repeats it."""
    folder, (row, history) = run.folder, _as_it_stood(run)
    (row,), checkpoints = without_dead_paths(folder, [row]), folder.checkpoints(row.run_id)
    places = [place for place in run_files(folder, [row])[row.run_id] if place != checkpoints]
    places = [*reversed(places), *by_epoch(checkpoints).values()]
    return {
        **asdict(row),
        "label": config_label(row),
        "config": json.loads(row.config),
        "settings": run_settings(row),
        "stages": _stays(history, row.gate),
        "folder": str(folder.root),
        "files": [{"path": str(place), "bytes": sum(place.sizes().values())} for place in places],
        "command": repeat_command(row, history),
    }


def describe_pair(a: StoredRun, b: StoredRun) -> Record:
    """The values in which two runs differ, under `settings`, `outcome` and `provenance`."""
    rows, histories = zip(*map(_as_it_stood, (a, b)), strict=True)
    settings = [run_settings(row) for row in rows]
    keys = dict.fromkeys([*settings[0], *settings[1]])
    return {
        "runs": [
            {"sweep": row.sweep, "run_id": row.run_id, "label": config_label(row), "seed": row.seed}
            for row in rows
        ],
        "settings": _differing({key: [each.get(key) for each in settings] for key in keys}),
        "outcome": _differing({key: [getattr(row, key) for row in rows] for key in OUTCOME}),
        "provenance": _differing({k: [getattr(row, k) for row in rows] for k in PROVENANCE}),
        **_parting(rows, list(map(Curves.of, histories))),
    }


def _as_it_stood(run: StoredRun) -> tuple[RunRow, list[EpochRecord]]:
    """A run's row and history: as if paused at the epoch that `RUN@EPOCH` names, or else now."""
    row, history = run.row, read_history(run.folder, run.row.run_id)[: run.epoch]
    if run.epoch and history and run.epoch < row.epochs:
        last = history[-1]
        row = replace(
            row.ended(Outcome(Status.PAUSED, f"as it stood at epoch {run.epoch} of {row.epochs}")),
            epochs=last.epoch,
            steps=last.step,
            stage=last.stage,
            eval_acc=last.scores["eval/acc"].value,
            tested_epoch=None,
            test_acc=None,
            test_n=None,
            test_no_candidate=None,
            trained_steps=max(row.trained_steps - (row.steps - last.step), 0),
            checkpoint=str(run.checkpoint()),
        )
    return row, history


def _stays(history: Sequence[EpochRecord], gate: str | None) -> list[Record]:
    """Each unbroken series of epochs at one stage, with the scores that it ended on."""
    stays = []
    for stage, records in groupby(history, key=lambda record: record.stage):
        epochs = list(records)
        first, last = epochs[0], epochs[-1]
        gated = last.scores.get(f"stage{stage}/{gate}")
        stays.append(
            {
                **{"stage": stage, "first_epoch": first.epoch, "last_epoch": last.epoch},
                **{"last_step": last.step, "gate_value": gated and gated.value},
                "eval_acc": last.scores["eval/acc"].value,
            }
        )
    return stays


def _differing(pairs: Record) -> Record:
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _parting(rows: Sequence[RunRow], curves: Sequence[Curves]) -> Record:
    """Where two runs part. `part_at_epoch` is the first epoch that differs, or None."""
    if (common := common_epochs(rows, curves)) == min(map(len, curves)):
        return {"common_epochs": common, "part_at_epoch": None, "at_that_epoch": {}}
    then = {"stage": [int(each.stages[common]) for each in curves]}
    scores = {name: [float(each[name][common]) for each in curves] for name in TRACED}
    differing = _differing(then | scores)
    return {"common_epochs": common, "part_at_epoch": common + 1, "at_that_epoch": differing}
