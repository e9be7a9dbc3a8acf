"""Tables in every format. Results go to standard output, and all else to standard error."""

import csv
import json
import math
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

PIPED_WIDTH = 1000


class Format(StrEnum):
    TABLE = "table"
    MARKDOWN = "markdown"
    CSV = "csv"
    JSON = "json"


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    title: str | None = None
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, records: Sequence[dict[str, Any]], title: str | None = None) -> "Table":
        columns = list(records[0]) if records else []
        return cls(columns, [list(record.values()) for record in records], title)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Control characters in users' text would move a terminal's cursor."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def show(data: Table, form: Format, readable: Sequence[Table] | None = None) -> None:
    """Print `data` for a program, or for a person the `readable` tables if there are any."""
    if form is Format.JSON:
        show_json([dict(zip(data.columns, row, strict=True)) for row in data.rows])
    elif form is Format.CSV:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(_csv_cell, data.columns))
        writer.writerows(map(_csv_cell, row) for row in data.rows)
    else:
        for index, table in enumerate([data] if readable is None else readable):
            print(end="\n" if index else "")
            (_print_markdown if form is Format.MARKDOWN else _print_plain)(table)


def show_json(value: Any) -> None:
    print(json.dumps(_finite(value), indent=2, default=_json_default, ensure_ascii=False))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _json_default(value: Any) -> Any:
    return float(value) if hasattr(value, "__float__") else str(value)


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, default=_json_default)
    # A spreadsheet would run text that starts like a formula.
    return f"'{value}" if isinstance(value, str) and re.match(r"[=+\-@\t\r]", value) else value


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
    return "" if value is None else printable(str(value))


def _is_numeric(table: Table, column: int) -> bool:
    cells = [text for row in table.rows if (text := _cell(row[column]))]
    return bool(cells) and all(re.fullmatch(r"[-+>]?[\d.,/e+-]+%?", text) for text in cells)


def _print_plain(table: Table) -> None:
    console = Console(width=None if sys.stdout.isatty() else PIPED_WIDTH)
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(table.columns):
        numeric = _is_numeric(table, index)
        grid.add_column(
            Text(printable(name)), justify="right" if numeric else "left", overflow="fold"
        )
    for row in table.rows:
        grid.add_row(*(Text(_cell(value)) for value in row))
    if table.title:
        console.print(Text(printable(table.title), style="bold"))
    console.print(grid)
    for note in table.notes:
        console.print(Text(printable(note), style="dim"))


def _markdown(text: str) -> str:
    return re.sub(r"([\\|*`<\[]|(?<!\w)_|_(?!\w)|&(?=#?\w+;))", r"\\\1", text).replace("\n", "<br>")


def _print_markdown(table: Table) -> None:
    if table.title:
        print(f"**{_markdown(table.title)}**\n")
    rule = ["--:" if _is_numeric(table, index) else "---" for index in range(len(table.columns))]
    lines = [[_markdown(_cell(value)) for value in row] for row in (table.columns, *table.rows)]
    for line in (lines[0], rule, *lines[1:]):
        print(f"| {' | '.join(line)} |")
    if table.notes:
        print("", *(f"- {_markdown(note)}" for note in table.notes), sep="\n")
