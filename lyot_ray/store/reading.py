"""Reading the store, with the true status of runs whose writer has died."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from lyot_ray.errors import InputError, refuse_lfs_pointer, unknown, warn
from lyot_ray.records import EpochRecord, Outcome, Score, Status
from lyot_ray.store.claim import driver_died
from lyot_ray.store.curves import COLUMNS, Curves
from lyot_ray.store.folder import QUEUE_PATH, SweepFolder, file_key
from lyot_ray.store.identity import with_one_id_a_config
from lyot_ray.store.location import Location
from lyot_ray.store.parallel import in_batches
from lyot_ray.store.schema import FORMAT_KEY, FORMAT_VERSION, SCHEMAS, RunRow
from lyot_ray.store.upgrade import upgraded_config, upgraded_guard, upgraded_table

HEARTBEAT_SECONDS = 10.0
STALE_AFTER = timedelta(seconds=6 * HEARTBEAT_SECONDS)
S3_READS_AT_ONCE = 32
CHECKPOINT_COLUMNS = ("checkpoint", "best_checkpoint")
ABANDONED = Outcome(Status.INTERRUPTED, "its driver or worker ended without a word")


class DamagedFileError(InputError):
    pass


def all_sweeps(results: Location, *, starting: bool = False) -> list[SweepFolder]:
    """The sweeps that have runs, and with `starting` those whose driver has yet to record one."""
    results.check_usable()
    names = [
        child.name
        for child in results.children()
        if (child / "runs").exists() or (starting and (child / QUEUE_PATH).exists())
    ]
    if not names and (results / "runs").exists():
        raise InputError(f"{results} is one sweep; pass the folder above it as --results")
    return [SweepFolder(results, name) for name in names]


def find_sweeps(results: Location, *wanted: str, starting: bool = False) -> list[SweepFolder]:
    """The sweeps of those names, or all of them. There is at least one."""
    names = [folder.name for folder in all_sweeps(results, starting=starting)]
    if not names:
        raise InputError(f"there are no sweeps in {results}; `lyot tune` makes one")
    for name in wanted:
        if name not in names:
            raise unknown("sweep", name, names)
    return [SweepFolder(results, name) for name in dict.fromkeys(wanted or names)]


def files_by_key(folder: SweepFolder, table: str) -> dict[str, list[Location]]:
    """A table's files by `file_key`.

    A sync tool may have left copies, which come after the file of that name.
    """
    found = defaultdict(list)
    for file in sorted(_parquet_files(folder, table), key=lambda file: not _is_named_by_id(file)):
        first = [] if _is_named_by_id(file) else read_file(file, table).slice(0, 1).to_pylist()
        found[file_key(first[0]) if first else file.name.removesuffix(".parquet")].append(file)
    return dict(found)


def table_files(folder: SweepFolder, table: str) -> list[Location]:
    """The files that hold each of a table's rows once."""
    return [first for first, *_ in files_by_key(folder, table).values()]


def stray_copies(folder: SweepFolder) -> list[str]:
    """The files that `table_files` leaves out."""
    return [
        f"{table}/{file.name}"
        for table in SCHEMAS
        for _, *copies in files_by_key(folder, table).values()
        for file in copies
    ]


def _parquet_files(folder: SweepFolder, table: str) -> list[Location]:
    return [file for file in (folder.root / table).children() if file.name.endswith(".parquet")]


def _is_named_by_id(file: Location) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{12}(-[0-9a-f]+)?\.parquet", file.name))


def read_files(
    files: Iterable[Location], table: str, columns: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    """Each file as a table of the current schema. Few are in memory at once."""
    remaining, read = iter(files), partial(read_file, table=table, columns=columns)
    while some := list(islice(remaining, S3_READS_AT_ONCE)):
        if some[0].on_s3:
            with ThreadPoolExecutor(S3_READS_AT_ONCE) as pool:
                yield from pool.map(read, some)
        else:
            yield from map(read, some)


def read_file(file: Location, table: str, columns: Sequence[str] | None = None) -> pa.Table:
    """A file as a table.

    A damaged file is empty, with a warning, so that it keeps no other run from being read.
    """
    try:
        return read_whole_file(file, table, columns)
    except DamagedFileError as error:
        warn(f"left out a file. {error}")
        return SCHEMAS[table].empty_table()


def is_whole(file: Location, table: str) -> bool:
    try:
        return bool(len(read_whole_file(file, table)))
    except DamagedFileError:
        return False


def read_whole_file(file: Location, table: str, columns: Sequence[str] | None = None) -> pa.Table:
    """A file as a table, or an error if it is damaged.

    With `columns`, it has only those, and any `metric` as a dictionary.
    """
    schema = SCHEMAS[table]
    try:
        refuse_lfs_pointer(file, content := file.read())
    except FileNotFoundError:  # a run that resumes takes back its predictions
        return schema.empty_table()
    try:
        names = ["metric"] if columns else None
        stored = pq.ParquetFile(pa.BufferReader(content), read_dictionary=names, pre_buffer=False)
        found = stored.read(columns, use_threads=False)
        version = int((found.schema.metadata or {}).get(FORMAT_KEY, FORMAT_VERSION))
        if version <= FORMAT_VERSION:
            is_current = found.num_columns == len(columns) if columns else found.schema == schema
            if is_current:
                return found
            return upgraded_table(stored.read(), table)
    except (pa.ArrowException, OSError, KeyError):
        problem = f"{file} is damaged, or isn't a {table} file"
        raise DamagedFileError(f"{problem}: {_remedy(file, table)}") from None
    raise InputError(f"{file} has format {version}, which needs a newer lyot-ray")


def _remedy(file: Location, table: str) -> str:
    if table == "evaluations":
        return "delete it, and run `lyot eval` again"
    if not _is_named_by_id(file):
        return "delete it"
    run = f"{file.path.split('/')[-3]}/{file.name.removesuffix('.parquet')}"
    return (
        "the sweep's own command rebuilds it from the run's checkpoint, "
        f"and `lyot rm {shlex.quote(run)}` deletes the run"
    )


def read_runs(folder: SweepFolder, run_id: str | None = None) -> list[RunRow]:
    """A sweep's rows, or one run's, with the status that is stored."""
    files = [folder.file("runs", run_id)] if run_id else table_files(folder, "runs")
    return with_one_id_a_config(rows_in(folder, files))


def rows_in(folder: SweepFolder, files: Sequence[Location]) -> list[RunRow]:
    return in_batches(partial(_rows_in, folder), files, folder)


def _rows_in(folder: SweepFolder, files: Sequence[Location]) -> list[RunRow]:
    """The rows in the files.

    The folder may have been renamed or moved, so its name and place outrank what they hold.
    """
    rows = pa.concat_tables(read_files(files, "runs")).combine_chunks().to_pylist()
    for row in rows:
        row["sweep"] = folder.name
        stored = json.loads(row["config"])
        row["guard"] = upgraded_guard(row["guard"], stored)
        row["config"] = json.dumps(config := upgraded_config(stored))
        row["curriculum"] = config["curriculum"]["name"]  # a method may have been renamed
        for column in (column for column in CHECKPOINT_COLUMNS if row[column]):
            row[column] = str(folder.checkpoints(row["run_id"]) / row[column].rpartition("/")[2])
    return [RunRow(**row) for row in rows]


def without_dead_paths(folder: SweepFolder, rows: Iterable[RunRow]) -> list[RunRow]:
    """The rows without paths to missing checkpoints, which a copied sweep may have left behind."""
    there = {str(replace(folder.root, path=path)) for path in (folder.root / "checkpoints").sizes()}

    def alive(path: str | None) -> str | None:
        return path if path in there else None

    return [
        replace(row, checkpoint=alive(row.checkpoint), best_checkpoint=alive(row.best_checkpoint))
        for row in rows
    ]


def current_runs(folder: SweepFolder, rows: Iterable[RunRow] | None = None) -> list[RunRow]:
    """All rows or those given, where a `running` one that nobody is running is `interrupted`."""
    orphaned, oldest = driver_died(folder), datetime.now(UTC) - STALE_AFTER

    def is_dead(row: RunRow) -> bool:
        return row.status == Status.RUNNING and (orphaned or (row.heartbeat or oldest) <= oldest)

    stored = read_runs(folder) if rows is None else rows
    return [row.ended(ABANDONED) if is_dead(row) else row for row in stored]


def read_curves(folder: SweepFolder, run_ids: Iterable[str]) -> Iterator[Curves]:
    files = (folder.file("metrics", run_id) for run_id in run_ids)
    return map(Curves.of_table, read_files(files, "metrics", COLUMNS))


def read_history(folder: SweepFolder, run_id: str) -> list[EpochRecord]:
    """A run's epochs from its metrics file, less the warm-up."""
    epochs: dict[int, EpochRecord] = {}
    for row in read_file(folder.file("metrics", run_id), "metrics").to_pylist():
        blank = EpochRecord(row["epoch"], row["step"], row["stage"], {})
        score = Score(row["value"], row["n"], row["chance"], row["ceiling"])
        epochs.setdefault(row["epoch"], blank).scores[row["metric"]] = score
    return [record for epoch, record in sorted(epochs.items()) if epoch > 0]
