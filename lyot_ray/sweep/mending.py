"""Rebuilds the lost files of runs that have ended. Any other run rewrites its own as it goes on."""

from collections.abc import Callable, Iterable, Mapping

from lyot_ray.errors import warn
from lyot_ray.store.folder import SweepFolder, by_epoch
from lyot_ray.store.reading import is_whole
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.plan import PlannedRun


def mend(
    folder: SweepFolder,
    runs: Iterable[PlannedRun],
    stored: Mapping[str, RunRow],
    notify: Callable[[str], None],
) -> None:
    """The caller holds the sweep's claim."""
    for run in runs:
        row = stored.get(run.row.run_id)
        if row is None or row.test_acc is None:
            continue
        files = {table: folder.file(table, row.run_id) for table in ("metrics", "predictions")}
        lost = [file for table, file in files.items() if not is_whole(file, table)]
        if lost and by_epoch(folder.checkpoints(row.run_id)):
            from lyot_ray.training.run import rebuild_scores

            if rebuild_scores(run.config, folder, row):
                notify(f"Rebuilt {' and '.join(map(str, lost))} from the run's checkpoint.")
                continue
        for file in (file for file in lost if file.exists()):
            warn(f"{file} is damaged, and the checkpoint that could rebuild it is gone")
