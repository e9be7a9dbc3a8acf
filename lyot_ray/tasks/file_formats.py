"""Finds the records in ProsQA's JSON, JSON Lines, Parquet, CSV, or a text file of prompts."""

import csv
import marshal
import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from lyot_ray.errors import InputError, refuse_lfs_pointer

MOST_BYTES = 200_000_000
MOST_TASKS = 200_000
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""The first that fits is taken, as the last fits nearly anything."""

FIELDS = ("edges", "root", "target", "neg_target")
CSV_HEADER = re.compile(
    r"""(^|[,;\t])[ "]*(edges|prompt|question)[ "]*([,;\t]|\s*$)""", re.IGNORECASE
)
BETWEEN_OBJECTS = re.compile(r'\}(?=[ \t]*[\r\n]\s*\{|\s*\{\s*"\w+"\s*:)')
"""It can't match within a string, which holds no bare line end or quote."""
OPENS_AN_OBJECT = re.compile(r"[\s\[,]*\{")
HEADER_WITHIN_LINES = 20
"""A spreadsheet may have a title above it."""


Records = Iterator[tuple[str, Any]]
"""Each with its place in the file."""


def find_records(
    path: Path, fields: Sequence[str] = FIELDS, most: int = MOST_TASKS
) -> tuple[bool, Records]:
    """Goes by content, not by name. Returns whether the records are prompts, and the records."""

    def counted(records: Records) -> Records:
        for count, record in enumerate(records, 1):
            _check_count(count, most)
            yield record

    are_prompts, records = _records(path, fields, most)
    return are_prompts, counted(records)


def _records(path: Path, fields: Sequence[str], most: int) -> tuple[bool, Records]:
    if not path.is_file():
        raise InputError("it is a folder" if path.is_dir() else "there is no such file")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"it is larger than the limit of {MOST_BYTES // 10**6} MB")
    refuse_lfs_pointer("it", content := path.read_bytes())
    if content.startswith(b"PAR1"):
        return False, _parquet_records(content, fields, most)
    from charset_normalizer import from_bytes

    # By default it would take so many brackets and digits for noise.
    if not (readings := from_bytes(content, cp_isolation=ENCODINGS, threshold=math.inf)):
        raise InputError("it is neither Parquet nor text")
    text = str(min(readings, key=lambda each: ENCODINGS.index(each.encoding)))
    # A prompt of words may itself begin with a bracket.
    if re.match(r"\s*(\[\s*(\{|\]|$)|\{)" if fields == FIELDS else r'\s*\[?\s*\{\s*"', text):
        return False, _json_records(text, fields, most)
    for above, header in enumerate(islice(_lines(text), HEADER_WITHIN_LINES)):
        if CSV_HEADER.search(header) and "||" not in header:
            return _csv_records(text, above, max(",;\t", key=header.count), fields)
    lines = enumerate(_lines(text), 1)
    return True, ((f"line {number}", line.strip()) for number, line in lines if line.strip())


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n|$)", text))


def _csv_records(
    text: str, above: int, delimiter: str, fields: Sequence[str]
) -> tuple[bool, Records]:
    """With the fields as columns, or else a `prompt` column, as our own tables have."""
    rows = csv.reader(islice(_lines(text), above, None), delimiter=delimiter, skipinitialspace=True)
    filled = (row for row in rows if any(map(str.strip, row)))
    names = ["_".join(name.lower().split()) for name in next(filled)]
    has_fields = "edges" in names if fields == FIELDS else "prompt" in names or "question" in names

    def records() -> Records:
        try:
            for row in filled:
                place, cells = (
                    f"line {above + rows.line_num}",
                    [cell.strip() or None for cell in row],
                )
                if any(cells[len(names) :]):
                    raise InputError(f"{place}: it has more cells than the header; quote its edges")
                record: dict[str, Any] = dict(zip(names, cells, strict=False))
                if has_fields:
                    yield place, record | {"edges": _pairs(record.get("edges") or "") or None}
                else:
                    yield place, record.get("prompt") or ""
        except csv.Error as error:
            raise InputError(f"line {above + rows.line_num}: the CSV is broken ({error})") from None

    return not has_fields, records()


def _pairs(cell: str) -> list[list[str]]:
    """Edges as JSON, Python or NumPy prints them, or as a prompt has them."""
    groups = re.split(r"[\])|]", cell.replace("array", ""))
    return [ids for group in groups if (ids := re.findall(r"""[^\s,\[('"]+""", group))]


def _json_records(text: str, fields: Sequence[str], most: int) -> Records:
    """Objects that follow one another, as in JSON Lines, read as a list of them."""
    import rapidjson

    class Packer(rapidjson.Decoder):
        """Packs each record as the parser ends it: as Python's lists, all would take gigabytes."""

        count = depth = 0

        def start_object(self) -> dict[str, Any]:
            self.depth += 1
            return {}

        def end_object(self, found: Any) -> Any:
            self.depth -= 1
            self.count += not self.depth
            _check_count(self.count, most)
            kept = {key: found.get(key) for key in (*fields, "prompt")}
            return found if self.depth else marshal.dumps(kept)

    if not text.lstrip().startswith("["):
        text = "[" + BETWEEN_OBJECTS.sub("},", text.replace("\ufeff", "")) + "]"
    try:
        records = (packer := Packer(parse_mode=rapidjson.PM_TRAILING_COMMAS))(text)
    except (ValueError, RecursionError) as error:
        _check_count(packer.count, most)
        place = f"record {packer.count + 1}" if packer.depth else f"after record {packer.count}"
        if offset := re.search(r"offset (\d+)", str(error)):
            line = 1 + text.encode()[: int(offset[1])].rstrip().count(b"\n")
            place = f"line {line}, {place}"
        cause = str(error).rpartition(": ")[2].rstrip(".")
        raise InputError(f"{place}: the JSON is truncated or broken ({cause})") from None
    starts = [n for n, line in enumerate(_lines(text), 1) if OPENS_AN_OBJECT.match(line)]
    for index, record in enumerate(records):
        place = f"line {starts[index]}, " if len(starts) == len(records) else ""
        place += f"record {index + 1}"
        yield place, marshal.loads(record) if isinstance(record, bytes) else record


def _check_count(tasks: int, most: int) -> None:
    if tasks > most:
        raise InputError(f"it has more than the limit of {most:,} tasks")


def _parquet_records(content: bytes, fields: Sequence[str], most: int) -> Records:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        _check_count(file.metadata.num_rows, most)
        columns = [name for name in file.schema_arrow.names if name in (*fields, "prompt")]
        rows = (
            row for batch in file.iter_batches(256, columns=columns) for row in batch.to_pylist()
        )
        for number, row in enumerate(rows, 1):
            yield f"record {number}", row
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"the Parquet file is truncated or damaged ({error})") from None
