"""SQL over the store's tables, through DuckDB."""

from collections.abc import Sequence
from dataclasses import asdict

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds

from lyot_ray.errors import InputError
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.reading import current_runs, read_files, table_files, without_dead_paths
from lyot_ray.store.schema import SCHEMAS

QUERY_ATTEMPTS = 3


def runs_table(folders: Sequence[SweepFolder]) -> pa.Table:
    rows = [asdict(row) for each in folders for row in without_dead_paths(each, current_runs(each))]
    return pa.Table.from_pylist(rows, SCHEMAS["runs"])


def query(folders: Sequence[SweepFolder], sql: str) -> pa.Table:
    """The result of one SELECT. It can read the tables, and touch nothing else."""
    config: dict[str, str | bool | int | float | list[str]] = {
        "enable_external_access": False,
        "autoinstall_known_extensions": False,
    }
    with duckdb.connect(config=config) as database:
        try:
            _refuse_all_but_one_select(database, sql)
            return _run(database, folders, sql)
        except duckdb.Error as error:
            cause = " ".join(str(error).split("\n\n")[0].split())
            raise InputError(f"bad SQL: {cause}") from None


def _refuse_all_but_one_select(database: duckdb.DuckDBPyConnection, sql: str) -> None:
    kinds = [statement.type for statement in database.extract_statements(sql)]
    if kinds not in ([duckdb.StatementType.SELECT], [duckdb.StatementType.EXPLAIN]):
        raise InputError(f"a query is one SELECT over the tables {', '.join(SCHEMAS)}")


def _run(database: duckdb.DuckDBPyConnection, folders: Sequence[SweepFolder], sql: str) -> pa.Table:
    database.register("runs", runs_table(folders))
    files = {
        table: {file: folder.name for folder in folders for file in table_files(folder, table)}
        for table in SCHEMAS.keys() - {"runs"}
    }
    for attempt in reversed(range(QUERY_ATTEMPTS)):
        for table, found in files.items():
            dataset = ds.FileSystemDataset.from_paths(
                [file.path for file in found],
                SCHEMAS[table],
                ds.ParquetFileFormat(),
                folders[0].results.filesystem,
                # A folder's name stands for the one in its files, as it may have been renamed.
                partitions=[ds.field("sweep") == name for name in found.values()],
            )
            database.register(table, dataset)
        try:
            return database.sql(sql).to_arrow_table()
        except (duckdb.InvalidInputException, duckdb.IOException, pa.ArrowException, OSError):
            # Either a live run replaced a file during the scan, or one is damaged or gone.
            for table, found in files.items():
                pairs = zip(found.items(), read_files(found, table), strict=True)
                files[table] = dict(entry for entry, rows in pairs if len(rows))
            if attempt == 0:
                raise
    raise AssertionError("the last attempt returns or raises")
