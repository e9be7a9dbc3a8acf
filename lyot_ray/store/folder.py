"""One sweep's folder, and the writing of its tables: a file per run and table, replaced whole."""

import errno
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lyot_ray.errors import InputError
from lyot_ray.fingerprint import short_hash
from lyot_ray.records import EpochRecord
from lyot_ray.store.location import Location
from lyot_ray.store.schema import SCHEMAS, RunRow

RESERVE_BYTES = 1 << 20
LONGEST_NAME_BYTES = 200
QUEUE_PATH = "queue.parquet"
PARTWAY = "partway.safetensors"
"""The name of a run's checkpoint from within an epoch."""


@dataclass(frozen=True)
class SweepFolder:
    results: Location
    name: str

    def __post_init__(self) -> None:
        name = self.name
        unsafe = name[:1] in ("", ".") or any(c in "/\\" or not c.isprintable() for c in name)
        if unsafe or len(name.encode()) > LONGEST_NAME_BYTES:
            raise InputError(
                f"{name!r} can't name a sweep: it becomes a folder, so it must be short, "
                "hold no slash and not start with a dot"
            )

    @property
    def root(self) -> Location:
        return self.results / self.name

    @property
    def temporary(self) -> Location:
        return self.root / ".tmp"

    def file(self, table: str, run_id: str) -> Location:
        return self.root / table / f"{run_id}.parquet"

    def checkpoints(self, run_id: str) -> Location:
        return self.root / "checkpoints" / run_id

    @property
    def queue(self) -> Location:
        return self.root / QUEUE_PATH

    @property
    def cache(self) -> Location:
        return self.root / "shared" / "stock"

    @property
    def bases(self) -> Location:
        """The frozen weights that checkpoints of adapters need, and so no part of the cache."""
        return self.root / "bases"

    def error_log(self, run_id: str) -> Location:
        return self.root / "errors" / f"{run_id}.txt"

    def put(self, location: Location, content: bytes) -> None:
        location.write(content, self.temporary)

    def write_table(self, file: Location, table: pa.Table) -> None:
        buffer = pa.BufferOutputStream()
        pq.write_table(table, buffer, compression="zstd")
        self.put(file, buffer.getvalue().to_pybytes())

    def write_run(self, row: RunRow) -> None:
        stamped = asdict(replace(row, heartbeat=datetime.now(UTC)))
        columns = {name: [value] for name, value in stamped.items()}
        try:
            self._write("runs", row.run_id, columns)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            (self.temporary / "reserve").delete()
            self._write("runs", row.run_id, columns)

    def write_metrics(
        self, run_id: str, records: Sequence[EpochRecord], after: pa.Table | None = None
    ) -> None:
        """`after` has rows that the file keeps, before these."""
        rows = [(record, *item) for record in records for item in record.scores.items()]
        columns: dict[str, list[Any]] = {"metric": [metric for _, metric, _ in rows]}
        for name in ("epoch", "step", "stage"):
            columns[name] = [getattr(record, name) for record, _, _ in rows]
        for name in ("value", "n", "chance", "ceiling"):
            columns[name] = [getattr(score, name) for _, _, score in rows]
        self._write("metrics", run_id, columns, after)

    def write_predictions(
        self, run_id: str, columns: Mapping[str, Sequence[Any]], after: pa.Table | None = None
    ) -> None:
        self._write("predictions", run_id, columns, after)

    def write_evaluation(self, rows: Sequence[Mapping[str, Any]], is_latest: bool = True) -> None:
        """Write one run's evaluation on one set of tasks, in place of the last of its kind.

        That of an earlier epoch than the run's latest has a file of its own.
        """
        key, epoch = file_key(rows[0]), rows[0]["epoch"]
        file, earlier = (self.file("evaluations", name) for name in (key, f"{key}{epoch:04d}"))
        table = pa.Table.from_pylist(rows, SCHEMAS["evaluations"])
        if is_latest or (file.exists() and _epoch_in(file) == epoch):
            self.write_table(file, table)
            earlier.delete()
        else:
            self.write_table(earlier, table)

    def write_queue(self, rows: Sequence[RunRow]) -> None:
        if rows:
            table = pa.Table.from_pylist(list(map(asdict, rows)), SCHEMAS["runs"])
            self.write_table(self.queue, table)
        else:
            self.queue.delete()

    def set_aside_space(self) -> None:
        """Keep back enough of a disk that runs can still record their failure when it fills."""
        if not self.results.on_s3:
            self.put(self.temporary / "reserve", os.urandom(RESERVE_BYTES))

    def _write(
        self,
        table: str,
        run_id: str,
        columns: Mapping[str, Sequence[Any]],
        after: pa.Table | None = None,
    ) -> None:
        count = len(next(iter(columns.values())))
        keyed = {**columns, "sweep": [self.name] * count, "run_id": [run_id] * count}
        rows = pa.table(keyed, schema=SCHEMAS[table])
        self.write_table(
            self.file(table, run_id), pa.concat_tables([after, rows]) if after else rows
        )


def _epoch_in(evaluation: Location) -> int:
    return int(pq.read_table(pa.BufferReader(evaluation.read()))["epoch"][0].as_py())


def file_key(row: Mapping[str, Any]) -> str:
    """The name of the file that a row belongs in: its run's id, and which evaluation it is."""
    if "tasks" not in row:
        return str(row["run_id"])
    how = [row["halt"]] if row.get("halt") else []
    how += [(key, row[key]) for key in ("inference", "samples", "temperature") if row.get(key)]
    return f"{row['run_id']}-{short_hash([row['tasks'], row['thoughts'], *how])}"


def by_epoch(checkpoints: Location) -> dict[int, Location]:
    """The checkpoints in a run's folder, less anything else, such as a sync tool's copies."""
    found = {
        file: re.fullmatch(r"epoch-(\d+)\.safetensors", file.name)
        for file in checkpoints.children()
    }
    return {int(match[1]): file for file, match in found.items() if match}
