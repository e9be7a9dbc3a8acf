"""Reading the store, with the true status of runs whose writer has died."""

import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from lyot_ray.errors import InputError, unknown
from lyot_ray.records import EpochRecord, Outcome, Score, Status
from lyot_ray.store.claim import driver_died
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location
from lyot_ray.store.schema import COPIED_FROM, DEFAULTS, FORMAT_KEY, FORMAT_VERSION, SCHEMAS, RunRow

HEARTBEAT_SECONDS = 10.0
STALE_AFTER = timedelta(seconds=6 * HEARTBEAT_SECONDS)
S3_READS_AT_ONCE = 32
ABANDONED = Outcome(Status.INTERRUPTED, "its driver or worker ended without a word")


def find_sweeps(results: Location, *wanted: str) -> list[SweepFolder]:
    """The sweeps of those names, or all of them."""
    results.check_usable()
    folders = [child for child in results.children() if (child / "runs").exists()]
    names = [folder.name for folder in folders]
    if not names and (results / "runs").exists():
        raise InputError(f"{results} is one sweep; pass the folder above it as --results")
    if not names:
        raise InputError(f"there are no sweeps in {results}; `lyot tune` makes one")
    for name in wanted:
        if name not in names:
            raise unknown("sweep", name, names)
    return [SweepFolder(results, name) for name in dict.fromkeys(wanted or names)]


def table_files(folder: SweepFolder, table: str) -> list[Location]:
    """One for each run. A sync tool may have left copies, and the run's own file outranks them."""
    by_run: dict[str, Location] = {}
    for file in sorted(_parquet_files(folder, table), key=lambda file: not _is_named_by_id(file)):
        ids = [] if _is_named_by_id(file) else _read_file(file, table)["run_id"][:1].to_pylist()
        by_run.setdefault(ids[0] if ids else file.name.removesuffix(".parquet"), file)
    return list(by_run.values())


def stray_copies(folder: SweepFolder) -> list[str]:
    """The files that `table_files` leaves out."""
    return [
        f"{table}/{file.name}"
        for table in SCHEMAS
        for file in sorted(
            {*_parquet_files(folder, table)} - {*table_files(folder, table)}, key=str
        )
    ]


def _parquet_files(folder: SweepFolder, table: str) -> list[Location]:
    return [file for file in (folder.root / table).children() if file.name.endswith(".parquet")]


def _is_named_by_id(file: Location) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{12}\.parquet", file.name))


def read_files(files: Iterable[Location], table: str) -> Iterator[pa.Table]:
    """Each file as a table of the current schema. Few are in memory at once."""
    remaining = iter(files)
    while some := list(islice(remaining, S3_READS_AT_ONCE)):
        if some[0].on_s3:
            with ThreadPoolExecutor(S3_READS_AT_ONCE) as pool:
                yield from pool.map(lambda file: _read_file(file, table), some)
        else:
            yield from (_read_file(file, table) for file in some)


def _read_file(file: Location, table: str) -> pa.Table:
    schema = SCHEMAS[table]
    try:
        content = pa.BufferReader(file.read())
    except FileNotFoundError:  # a run that resumes takes back its predictions
        return schema.empty_table()
    try:
        found = pq.ParquetFile(content).read(use_threads=False)
        version = int((found.schema.metadata or {}).get(FORMAT_KEY, FORMAT_VERSION))
        if version <= FORMAT_VERSION:
            return found if found.schema == schema else _in_todays_schema(found, table)
    except (pa.ArrowException, OSError, KeyError) as error:
        raise InputError(f"{file} is damaged, or isn't a {table} file: {error}") from None
    raise InputError(f"{file} has format {version}, which needs a newer lyot-ray")


def _in_todays_schema(found: pa.Table, table: str) -> pa.Table:
    schema = SCHEMAS[table]
    for name in [name for name in DEFAULTS[table] if name not in found.schema.names]:
        default = pa.scalar(DEFAULTS[table][name], schema.field(name).type)
        column = found[COPIED_FROM[name]] if name in COPIED_FROM else pa.repeat(default, len(found))
        found = found.append_column(name, column)
    return found.select(schema.names).cast(schema)


def add_missing_columns(folder: SweepFolder) -> None:
    """Bring older files up to date: pandas and DuckDB take a folder's columns from one file."""

    def update(table: str, file: Location) -> None:
        with suppress(pa.ArrowInvalid):  # whatever reads a damaged file will name it
            columns = pq.read_schema(pa.BufferReader(file.read())).names
            if set(SCHEMAS[table].names) - set(columns):
                folder.write_table(file, _read_file(file, table))

    with ThreadPoolExecutor(S3_READS_AT_ONCE) as pool:
        for table in SCHEMAS:
            list(pool.map(partial(update, table), table_files(folder, table)))


def read_runs(folder: SweepFolder, run_id: str | None = None) -> list[RunRow]:
    """A sweep's rows, or one run's, with the status that is stored."""
    files = [folder.file("runs", run_id)] if run_id else table_files(folder, "runs")
    rows = (row for part in read_files(files, "runs") for row in part.to_pylist())
    return [RunRow(**row | {"sweep": folder.name}) for row in rows]  # it may have been renamed


def current_runs(folder: SweepFolder) -> list[RunRow]:
    """A sweep's rows, where a `running` one that nobody is running shows as `interrupted`."""
    orphaned, oldest = driver_died(folder), datetime.now(UTC) - STALE_AFTER

    def is_dead(row: RunRow) -> bool:
        return row.status == Status.RUNNING and (orphaned or (row.heartbeat or oldest) <= oldest)

    return [row.ended(ABANDONED) if is_dead(row) else row for row in read_runs(folder)]


def read_history(folder: SweepFolder, run_id: str) -> list[EpochRecord]:
    """A run's epochs from its metrics file, less the warm-up."""
    epochs: dict[int, EpochRecord] = {}
    for row in _read_file(folder.file("metrics", run_id), "metrics").to_pylist():
        blank = EpochRecord(row["epoch"], row["step"], row["stage"], {})
        score = Score(row["value"], row["n"], row["chance"], row["ceiling"])
        epochs.setdefault(row["epoch"], blank).scores[row["metric"]] = score
    return [record for epoch, record in sorted(epochs.items()) if epoch > 0]
