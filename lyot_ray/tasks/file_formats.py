"""Finds the records in ProsQA's JSON, JSON Lines, Parquet, CSV, or a text file of prompts."""

import csv
import marshal
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from lyot_ray.errors import InputError, refuse_lfs_pointer

MOST_BYTES = 200_000_000
MOST_TASKS = 200_000
FIELDS = ("edges", "root", "target", "neg_target")
GRAPH_HEADER = re.compile(r"""(^|[,;\t])[ "]*(edges|prompt)[ "]*([,;\t]|\s*$)""", re.IGNORECASE)
COLUMN_NAME = re.compile(r"[^?!=|]{0,60}(?<![.])")
WHOLE_NUMBER = re.compile(r"-?(0|[1-9]\d*)\.0+")
DECIMAL_COMMA = re.compile(
    r"-?(0|[1-9]\d*),(\d{1,2}|\d{4,})|-?(0|[1-9]\d{0,2}([. \xa0]\d{3})+),\d+"
)
BETWEEN_OBJECTS = re.compile(r'\}(?=[ \t]*[\r\n]\s*\{|\s*\{\s*"\w+"\s*:)')
"""The end of an object that another follows.

It can't match within a string, which holds no bare line end or quote.
"""
OPENS_AN_OBJECT = re.compile(r"[\s\[,]*\{")
HEADER_WITHIN_LINES = 20
"""How far down a header may stand, since a spreadsheet may have a title above it."""


Records = Iterator[tuple[str, Any]]
"""A file's records, each with its place in the file."""


def field_name(key: str) -> str:
    """A field's name, whatever its letter case and spacing."""
    return "_".join(key.lower().split())


def find_records(
    path: Path, columns: Collection[str] | None = None, most: int = MOST_TASKS
) -> tuple[bool, Records]:
    """Whether a file's records are lines of text, and the records, going by its content.

    `columns` are the names by which a table of text is known. With None, the file holds graphs.
    """

    def counted(records: Records) -> Records:
        for count, record in enumerate(records, 1):
            _check_count(count, most)
            yield record

    are_lines, records = _records(path, columns, most)
    return are_lines, counted(records)


def _records(path: Path, columns: Collection[str] | None, most: int) -> tuple[bool, Records]:
    if not path.is_file():
        raise InputError("it is a folder" if path.is_dir() else "there is no such file")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"it is larger than the limit of {MOST_BYTES // 10**6} MB")
    refuse_lfs_pointer("it", content := path.read_bytes())
    kept = FIELDS if columns is None else None
    if content.startswith(b"PAR1"):
        return False, _parquet_records(content, kept, most)
    text = _decoded(content)
    # A prompt of words may itself begin with a bracket.
    if re.match(
        r"\s*(\[\s*(\{|\]|$)|\{)" if columns is None else r'\s*(\[?\s*\{|\[\s*\[)\s*"', text
    ):
        return False, _json_records(text, kept, most)
    for above, line in enumerate(islice(_lines(text), HEADER_WITHIN_LINES)):
        delimiter = max(",;\t", key=line.count)
        if columns is None and GRAPH_HEADER.search(line):
            has_edges = "edges" in map(field_name, next(_rows(line, 0, delimiter)))
            return _graph_rows(_csv_records(text, above, delimiter), has_edges)
        if columns is not None and _is_header(text, above, delimiter, columns, path):
            return False, _with_numbers(_csv_records(text, above, delimiter), delimiter)
    lines = enumerate(_lines(text), 1)
    return True, ((f"line {number}", line.strip()) for number, line in lines if line.strip())


def _decoded(content: bytes) -> str:
    import chardet

    found = chardet.detect(
        content,
        max_bytes=len(content) + 1,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True,
    )
    try:
        return content.decode(found["encoding"] or "")
    except (LookupError, UnicodeError):
        raise InputError("it is neither Parquet nor text") from None


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n|$)", text))


def _rows(text: str, above: int, delimiter: str) -> Any:
    """A reader of a table's rows.

    Some programs write tabs with no quoting, so there a stray quote is an error, and isn't dropped.
    """
    lines = islice(_lines(text), above, None)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=delimiter == "\t")


def _is_header(text: str, above: int, delimiter: str, columns: Collection[str], path: Path) -> bool:
    """A question may hold commas and the word "question" too, so one known name isn't enough."""
    try:
        names = next(rows := _rows(text, above, delimiter))
    except (csv.Error, StopIteration):
        return False
    if not any(names) or not all(COLUMN_NAME.fullmatch(name.strip()) for name in names):
        return False
    known = sum(field_name(name) in columns for name in names)
    if known >= min(len(names), 2):
        return len(names) > 1 or not any(map(str.strip, islice(_lines(text), above)))
    is_named_so = path.suffix.lower() in (".csv", ".tsv")
    if above and not (known and is_named_so):
        return False
    are_short = all(len(name.split()) <= 2 for name in names)
    below: list[list[str]] = []
    with suppress(csv.Error):  # reading it will say where
        below.extend(islice(rows, HEADER_WITHIN_LINES))
    is_regular = len(names) > 1 and {len(row) for row in below if row} == {len(names)}
    return is_regular and all(names[1:]) and (is_named_so or (are_short and known > 0))


def _csv_records(text: str, above: int, delimiter: str) -> Records:
    rows = _rows(text, above, delimiter)
    filled = (row for row in rows if any(map(str.strip, row)))
    try:
        names = [name.strip() for name in next(filled)]
        if twice := [name for name in names if name and names.count(name) > 1]:
            raise InputError(f"it has two columns named {twice[0]!r}")
        for row in filled:
            place, cells = f"line {above + rows.line_num}", [cell.strip() or None for cell in row]
            if any(cells[len(names) :]):
                raise InputError(
                    f"{place}: it has more cells than the header; quote each that holds "
                    f"{delimiter!r}"
                )
            if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in row):
                raise InputError(f"{place}: a quote that opens a cell closes on a later record")
            yield place, dict(zip_longest(names, cells[: len(names)]))
    except csv.Error as error:
        raise InputError(f"line {above + rows.line_num}: the CSV is broken ({error})") from None


def _with_numbers(records: Records, delimiter: str) -> Records:
    """A table writes 18 as 18.0 in a column that has 2.5, and with semicolons 2.5 as 2,5."""

    def as_json_has_it(cell: str | None) -> str | None:
        if cell and delimiter == ";" and DECIMAL_COMMA.fullmatch(cell):
            cell = re.sub(r"[.\s]", "", cell).replace(",", ".")
        return cell.partition(".")[0] if cell and WHOLE_NUMBER.fullmatch(cell) else cell

    for place, record in records:
        yield place, {name: as_json_has_it(cell) for name, cell in record.items()}


def _graph_rows(records: Records, has_edges: bool) -> tuple[bool, Records]:
    """Graphs from a table that has their fields as columns, or a `prompt` column as ours do."""
    named = ((place, {field_name(k): v for k, v in row.items()}) for place, row in records)
    if not has_edges:
        return True, ((place, row.get("prompt") or "") for place, row in named)
    return False, (
        (place, row | {"edges": _pairs(row.get("edges") or "") or None}) for place, row in named
    )


def _pairs(cell: str) -> list[list[str]]:
    """Edges as JSON, Python or NumPy prints them, or as a prompt has them."""
    groups = re.split(r"[\])|]", cell.replace("array", ""))
    return [ids for group in groups if (ids := re.findall(r"""[^\s,\[('"]+""", group))]


def _json_records(text: str, kept: Sequence[str] | None, most: int) -> Records:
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
            if self.depth:
                return found
            return marshal.dumps({key: found.get(key) for key in kept} if kept else found)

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


def _parquet_records(content: bytes, kept: Sequence[str] | None, most: int) -> Records:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        _check_count(file.metadata.num_rows, most)
        columns = [name for name in file.schema_arrow.names if not kept or name in kept]
        batches = file.iter_batches(256, columns=columns)
        rows = (row for batch in batches for row in _with_short_floats(batch).to_pylist())
        for number, row in enumerate(rows, 1):
            yield f"record {number}", row
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"the Parquet file is truncated or damaged ({error})") from None


def _with_short_floats(batch: Any) -> Any:
    """A float32 of 0.1 would otherwise read as 0.10000000149011612."""
    for index, column in enumerate(batch.columns):
        if column.type == "float":
            wide = column.cast("string").cast("double")
            batch = batch.set_column(index, batch.schema.names[index], wide)
    return batch
