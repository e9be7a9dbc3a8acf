"""Reading the store, with the true status of runs whose writer has died."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from lyot_ray.records import EpochRecord, InputError, Score, Status, unknown
from lyot_ray.store.claim import driver_died
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location
from lyot_ray.store.schema import FORMAT_KEY, FORMAT_VERSION, SCHEMAS, RunRow

HEARTBEAT_SECONDS = 10.0
STALE_AFTER = timedelta(seconds=6 * HEARTBEAT_SECONDS)
S3_READS_AT_ONCE = 32


def find_sweeps(results: Location, name: str | None = None) -> list[SweepFolder]:
    """The sweep of that name, or all of them."""
    results.check_usable()
    folders = [child for child in results.children() if (child / "runs").exists()]
    names = [folder.name for folder in folders]
    if not names and (results / "runs").exists():
        raise InputError(f"{results} is one sweep; pass the folder above it as --results")
    if not names:
        raise InputError(f"there are no sweeps in {results}; `lyot tune` makes one")
    if name is not None and name not in names:
        raise unknown("sweep", name, names)
    return [SweepFolder(results, each) for each in names if name in (None, each)]


def table_files(folder: SweepFolder, table: str) -> list[Location]:
    return [file for file in (folder.root / table).children() if file.name.endswith(".parquet")]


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
            return found if found.schema == schema else found.select(schema.names).cast(schema)
    except (pa.ArrowException, OSError, KeyError) as error:
        raise InputError(f"{file} is damaged, or isn't a {table} file: {error}") from None
    raise InputError(f"{file} has format {version}, which needs a newer lyot-ray")


def read_runs(folder: SweepFolder, run_id: str | None = None) -> list[RunRow]:
    """A sweep's rows, or one run's, exactly as stored."""
    files = [folder.file("runs", run_id)] if run_id else table_files(folder, "runs")
    return [RunRow(**row) for part in read_files(files, "runs") for row in part.to_pylist()]


def current_runs(folder: SweepFolder) -> list[RunRow]:
    """A sweep's rows, where a `running` one that nobody is running shows as `interrupted`."""
    orphaned, oldest = driver_died(folder), datetime.now(UTC) - STALE_AFTER

    def is_dead(row: RunRow) -> bool:
        return row.status == Status.RUNNING and (orphaned or (row.heartbeat or oldest) <= oldest)

    return [abandoned(row) if is_dead(row) else row for row in read_runs(folder)]


def abandoned(row: RunRow) -> RunRow:
    return replace(
        row, status=Status.INTERRUPTED, reason="its driver or worker ended without a word"
    )


def read_history(folder: SweepFolder, run_id: str) -> list[EpochRecord]:
    """A run's epochs from its metrics file, less the warm-up."""
    epochs: dict[int, EpochRecord] = {}
    for row in _read_file(folder.file("metrics", run_id), "metrics").to_pylist():
        blank = EpochRecord(row["epoch"], row["step"], row["stage"], {})
        score = Score(row["value"], row["n"], row["chance"], row["ceiling"])
        epochs.setdefault(row["epoch"], blank).scores[row["metric"]] = score
    return [record for epoch, record in sorted(epochs.items()) if epoch > 0]
