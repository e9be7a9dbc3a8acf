"""Rewrites a sweep's files that plain pandas and DuckDB would misread."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location
from lyot_ray.store.reading import (
    S3_READS_AT_ONCE,
    DamagedFileError,
    read_runs,
    read_whole_file,
    table_files,
)
from lyot_ray.store.schema import SCHEMAS, RunRow


def bring_up_to_date(folder: SweepFolder, tables: Collection[str] = tuple(SCHEMAS)) -> None:
    """Write each file in today's form, with the name and place that the sweep has now.

    The caller holds the sweep's claim, unless no run writes those tables.
    """
    runs = {row.run_id: row for row in read_runs(folder)} if "runs" in tables else {}
    with ThreadPoolExecutor(S3_READS_AT_ONCE) as pool:
        for table in tables:
            list(pool.map(partial(_update, folder, table, runs), table_files(folder, table)))


def _update(folder: SweepFolder, table: str, runs: dict[str, RunRow], file: Location) -> None:
    with suppress(DamagedFileError):  # whatever reads it will name it
        found = read_whole_file(file, table)
        stored, schema = pq.ParquetFile(pa.BufferReader(file.read())), SCHEMAS[table]
        is_whole = set(schema.names) <= set(stored.schema_arrow.names)
        if table == "runs":
            own = [asdict(runs[run_id]) for run_id in found["run_id"].to_pylist()]
            rows = pa.Table.from_pylist(own, schema)
            if not is_whole or rows != found:
                folder.write_table(file, rows)
        elif not is_whole or found["sweep"][:1].to_pylist() not in ([], [folder.name]):
            renamed = found.set_column(0, "sweep", pa.repeat(folder.name, len(found)))
            folder.write_table(file, renamed)
