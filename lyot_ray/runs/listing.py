"""What a store holds: its sweeps with their disk use, and a sweep's runs."""

from collections import Counter
from typing import Any

from lyot_ray.analysis.grids import config_labels
from lyot_ray.errors import InputError
from lyot_ray.store.claim import is_claimed
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location
from lyot_ray.store.queue import planned_runs
from lyot_ray.store.reading import all_sweeps, find_sweeps

RUN_COLUMNS = (
    *("seed", "status", "reason", "epochs", "max_epochs", "steps", "stage", "eval_acc", "test_acc"),
)


def sweep_records(results: Location) -> list[dict[str, Any]]:
    if not results.on_s3 and not results.exists():
        raise InputError(f"there is no folder {results}; `lyot tune` makes one")
    return [_sweep_record(folder) for folder in all_sweeps(results, starting=True)]


def run_records(results: Location, *sweeps: str) -> list[dict[str, Any]]:
    """A record for each run of the sweeps. Runs that have yet to start are `queued`."""
    records = []
    for folder in find_sweeps(results, *sweeps, starting=True):
        labels = config_labels(rows := planned_runs(folder, live=True))
        texts = {key: str(label) for key, label in labels.items()}
        rows.sort(key=lambda r: (r.arm, labels[r.config_id].order, r.config_id, r.seed))
        records += [
            {
                **{"sweep": folder.name, "run_id": row.run_id, "arm": row.arm},
                "label": texts[row.config_id],
                **{column: getattr(row, column) for column in RUN_COLUMNS},
            }
            for row in rows
        ]
    return records


def _sweep_record(folder: SweepFolder) -> dict[str, Any]:
    rows, sizes = planned_runs(folder, live=True), folder.root.sizes()
    weights = tuple(f"{folder.root.path}/{part}/" for part in ("checkpoints", "shared", "bases"))
    return {
        "sweep": folder.name,
        "profile": ", ".join(sorted({row.profile for row in rows})),
        "is_running": is_claimed(folder),
        "runs": len(rows),
        "statuses": dict(Counter(str(row.status) for row in rows).most_common()),
        "bytes": sum(sizes.values()),
        "checkpoint_bytes": sum(size for path, size in sizes.items() if path.startswith(weights)),
        "written": max(filter(None, (row.heartbeat for row in rows)), default=None),
    }
