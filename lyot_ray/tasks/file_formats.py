"""Finds the records in ProsQA's JSON, JSON Lines, Parquet, CSV, or a text file of prompts."""

import codecs
import csv
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from lyot_ray.errors import InputError, refuse_lfs_pointer

MOST_BYTES = 200_000_000
MOST_TASKS = 200_000

FIELDS = ("edges", "root", "target", "neg_target")
CSV_HEADER = re.compile(r"""(^|[,;\t])[ "]*(edges|prompt)[ "]*([,;\t]|\s*$)""", re.IGNORECASE)
HEADER_WITHIN_LINES = 20
"""A spreadsheet may have a title above it."""


def find_records(path: Path) -> tuple[bool, Iterator[tuple[str, Any]]]:
    """Goes by content, not by name. Returns whether the records are prompts, and the records."""
    if not path.is_file():
        raise InputError("it is a folder" if path.is_dir() else "there is no such file")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"it is larger than the limit of {MOST_BYTES // 10**6} MB")
    refuse_lfs_pointer("it", content := path.read_bytes())
    if content.startswith(b"PAR1"):
        return False, _parquet_records(content)
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line}: it is neither Parquet nor UTF-8 text") from None
    if re.match(r"\s*(\[\s*(\{|\]|$)|\{)", text):
        return False, _json_records(text)
    for above, header in enumerate(islice(_lines(text), HEADER_WITHIN_LINES)):
        if CSV_HEADER.search(header):
            return _csv_records(text, above, delimiter=max(",;\t", key=header.count))
    lines = enumerate(_lines(text), 1)
    return True, ((f"line {number}", line.strip()) for number, line in lines if line.strip())


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n|$)", text))


def _csv_records(text: str, above: int, delimiter: str) -> tuple[bool, Iterator[tuple[str, Any]]]:
    """With the fields as columns, or else a `prompt` column, as our own tables have."""
    rows = csv.reader(islice(_lines(text), above, None), delimiter=delimiter, skipinitialspace=True)
    filled = (row for row in rows if any(map(str.strip, row)))
    names = ["_".join(name.lower().split()) for name in next(filled)]

    def records() -> Iterator[tuple[str, Any]]:
        try:
            for row in filled:
                place, cells = (
                    f"line {above + rows.line_num}",
                    [cell.strip() or None for cell in row],
                )
                if any(cells[len(names) :]):
                    raise InputError(f"{place}: it has more cells than the header; quote its edges")
                record: dict[str, Any] = dict(zip(names, cells, strict=False))
                if "edges" in names:
                    yield place, record | {"edges": _pairs(record.get("edges") or "") or None}
                else:
                    yield place, record.get("prompt") or ""
        except csv.Error as error:
            raise InputError(f"line {above + rows.line_num}: the CSV is broken ({error})") from None

    return "edges" not in names, records()


def _pairs(cell: str) -> list[list[str]]:
    """Edges as JSON, Python or NumPy prints them, or as a prompt has them."""
    groups = re.split(r"[\])|]", cell.replace("array", ""))
    return [ids for group in groups if (ids := re.findall(r"""[^\s,\[('"]+""", group))]


def _json_records(text: str) -> Iterator[tuple[str, Any]]:
    """Takes the records one by one, from a list or from JSON Lines, so as to name a broken one."""
    decoder, skip = json.JSONDecoder(), re.compile(r"[\s,\ufeff]*")
    is_list = text.lstrip().startswith("[")
    at, count, line, counted = text.index("[") + 1 if is_list else 0, 0, 1, 0
    while (at := skip.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        line, counted, count = line + text.count("\n", counted, at), at, count + 1
        if is_list and text[at] == "]":
            if text[at + 1 :].strip():
                raise InputError(f"line {line}: there is more text after the list of tasks")
            return
        place = f"record {count} (line {line})"
        try:
            value, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too large or too deeply nested")
            raise InputError(f"{place}: the JSON is truncated or broken ({cause})") from None
        yield place, value
    if is_list:
        raise InputError(f"it is truncated after record {count}: the list never closes")


def _parquet_records(content: bytes) -> Iterator[tuple[str, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        if file.metadata.num_rows > MOST_TASKS:
            raise InputError(f"it has more than the limit of {MOST_TASKS:,} tasks")
        columns = [name for name in file.schema_arrow.names if name in FIELDS]
        rows = (
            row for batch in file.iter_batches(256, columns=columns) for row in batch.to_pylist()
        )
        for number, row in enumerate(rows, 1):
            yield f"record {number}", row
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"the Parquet file is truncated or damaged ({error})") from None
