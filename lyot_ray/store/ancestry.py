"""Finds a run's ancestors among the store's rows, for a checkpoint that doesn't carry them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from lyot_ray.settings import SOURCE
from lyot_ray.store.location import Location
from lyot_ray.store.reading import all_sweeps, read_runs
from lyot_ray.store.schema import RunRow

Ancestor = tuple[Mapping[str, Any] | None, int]
"""A run's settings and epochs. The settings are None if the store no longer has the run."""


def ancestors(settings: Mapping[str, Any], checkpoint: Location | None) -> Iterator[Ancestor]:
    """A run's ancestors, the parent first, from the store in which `checkpoint` lies, if any."""
    if not (parent := _parent(settings)):
        return
    rows = _rows_around(checkpoint)
    while parent:
        row = next((each for each in rows if parent in _names(each)), None)
        if row is None:
            yield None, 0
            return
        rows.remove(row)
        settings = json.loads(row.config)
        yield settings, row.epochs
        parent = _parent(settings)


def _parent(settings: Mapping[str, Any]) -> str | None:
    """A run's parent, as one of its `_names`. Weights from outside the store have no parent."""
    if fork := settings.get("fork"):
        return str(fork["run"])
    init = settings.get("init") or {}
    if init.get("arm"):
        return f"{init[SOURCE]}/{settings['seed']}"
    file = PurePosixPath(init.get("checkpoint", ""))
    return file.parent.name if file.match("epoch-*.safetensors") else None


def _names(row: RunRow) -> tuple[str, str]:
    return row.run_id, f"{row.config_id}/{row.seed}"


def _rows_around(checkpoint: Location | None) -> list[RunRow]:
    if checkpoint is None or not PurePosixPath(checkpoint.path).match("*/checkpoints/*/*"):
        return []
    results = replace(checkpoint, path=str(PurePosixPath(checkpoint.path).parents[3]))
    return [row for sweep in all_sweeps(results) for row in read_runs(sweep)]
