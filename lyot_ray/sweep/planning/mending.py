"""Puts a sweep's folder in order before it trains. The caller holds the sweep's claim."""

from collections.abc import Callable, Iterable, Mapping

from lyot_ray.errors import warn
from lyot_ray.records import Status
from lyot_ray.runs.files import run_files
from lyot_ray.store.folder import SweepFolder, by_epoch
from lyot_ray.store.reading import ABANDONED, is_whole, read_runs
from lyot_ray.store.row_writer import RowWriter
from lyot_ray.store.schema import RunRow
from lyot_ray.store.upkeep import bring_up_to_date
from lyot_ray.sweep.planning.continuity import Adoptions
from lyot_ray.sweep.planning.plan import PlannedRun


def tidy(folder: SweepFolder, profile: str, adoptions: Adoptions) -> None:
    """Bring a sweep's files up to date, and clear up after a dead driver or a failed GPU."""
    for was, adopted in adoptions:
        # It was read before the claim, so another command may have trained it since.
        if [row.heartbeat for row in read_runs(folder, was.run_id)] == [was.heartbeat]:
            folder.write_run(adopted)
    bring_up_to_date(folder)
    stored = read_runs(folder)
    false_starts = [row for row in stored if row.profile != profile and not row.has_begun]
    for row in stored:
        if row.status == Status.RUNNING:
            RowWriter(folder, row).end(ABANDONED)
    for places in run_files(folder, false_starts).values():
        for place in places:
            place.delete()


def mend(
    folder: SweepFolder,
    runs: Iterable[PlannedRun],
    stored: Mapping[str, RunRow],
    notify: Callable[[str], None],
) -> None:
    """Rebuild the lost files of ended runs. Any other run rewrites its own as it goes on."""
    for run in runs:
        row = stored.get(run.row.run_id)
        if row is None or row.test_acc is None:
            continue
        files = {table: folder.file(table, row.run_id) for table in ("metrics", "predictions")}
        lost = [file for table, file in files.items() if not is_whole(file, table)]
        if lost and by_epoch(folder.checkpoints(row.run_id)):
            from lyot_ray.training.rescoring import rebuild_scores

            if rebuild_scores(run.config, folder, row):
                notify(f"Rebuilt {' and '.join(map(str, lost))} from the run's checkpoint.")
                continue
        for file in (file for file in lost if file.exists()):
            warn(f"{file} is damaged, and the checkpoint that could rebuild it is gone")


def score_new_benchmarks(
    folder: SweepFolder,
    runs: Iterable[PlannedRun],
    stored: Mapping[str, RunRow],
    notify: Callable[[str], None],
) -> None:
    """Scores finished runs on the benchmarks that were added or changed since they ended."""
    for run in runs:
        if names := run.unscored_benchmarks(row := stored.get(run.row.run_id)):
            from lyot_ray.training.rescoring import add_benchmarks

            assert row is not None
            which = f"{row.arm} seed {row.seed} on {', '.join(names)}"
            notify(f"Scoring {which}.")
            if not add_benchmarks(run.config, folder, row, names):
                warn(f"{which} has no score, as the checkpoint that was tested is gone")
