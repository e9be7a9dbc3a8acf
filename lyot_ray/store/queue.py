"""The runs that a command planned. Those that never start stay here, so that readers name them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from lyot_ray.records import QUEUED
from lyot_ray.store.claim import is_claimed
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.reading import current_runs, files_by_key, rows_in
from lyot_ray.store.schema import RunRow


def read_queue(folder: SweepFolder) -> list[RunRow]:
    return rows_in(folder, [folder.queue])


def enqueue(folder: SweepFolder, rows: Sequence[RunRow]) -> None:
    """Add runs to the queue. The caller holds the sweep's claim, as for `trim_queue`."""
    folder.write_queue(list({row.run_id: row for row in (*read_queue(folder), *rows)}.values()))


def trim_queue(folder: SweepFolder, keeps: Callable[[RunRow], bool] = lambda _: True) -> None:
    """Leave only the runs that have never started, and that the caller `keeps`."""
    if queue := read_queue(folder):
        started = files_by_key(folder, "runs")
        folder.write_queue([row for row in queue if row.run_id not in started and keeps(row)])


def planned_runs(folder: SweepFolder, *, live: bool = False) -> list[RunRow]:
    """The current rows, and as `queued` those of the runs that have never started.

    With `live`, a run that a live driver is about to continue is `queued` too.
    """
    rows, live = {row.run_id: row for row in current_runs(folder)}, live and is_claimed(folder)
    for planned in read_queue(folder):
        stored = rows.get(planned.run_id)
        # The queue has the heartbeat that the row had then, so no two clocks are compared.
        if stored is None or (live and stored.heartbeat == planned.heartbeat):
            rows[planned.run_id] = replace(planned, status=QUEUED, reason=None)
    return list(rows.values())
