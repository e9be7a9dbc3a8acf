"""Tables in every format. Results go to standard output, and all else to standard error."""

import csv
import json
import math
import os
import re
import shlex
import sys
from collections.abc import Sequence
from enum import StrEnum
from typing import Any

from rich import box, filesize
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from lyot_ray.analysis.tables import Table, printable

LONGEST_FIGURE = 12
"""A figure up to this long, such as an interval, is never broken over two lines."""
PAGE_WIDTH, UNBOUNDED_WIDTH = 80, 10_000
FORMULA = re.compile(r"(?![-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\Z)[=+\-@\t\r]")
"""Text that a spreadsheet would run. A number with a sign is none."""


class Format(StrEnum):
    TABLE = "table"
    MARKDOWN = "markdown"
    CSV = "csv"
    JSON = "json"
    LATEX = "latex"


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")


def size_text(count: int) -> str:
    return filesize.decimal(count).replace("bytes", "B")


def show(
    data: Table, form: Format, readable: Sequence[Table] | None = None, *, wraps: bool = True
) -> None:
    """Print `data` for a program, or for a person the `readable` tables if there are any.

    When piped, those wrap to a page's width, unless each row should stay one line.
    """
    if form is Format.JSON:
        show_json([dict(zip(data.columns, row, strict=True)) for row in data.rows])
    elif form is Format.CSV:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows(map(_csv_cell, row) for row in (data.columns, *data.rows))
    else:
        for index, table in enumerate([data] if readable is None else readable):
            if index:
                print()
            if form is Format.TABLE:
                _print_plain(
                    table, piped_width=PAGE_WIDTH if readable and wraps else UNBOUNDED_WIDTH
                )
            else:
                print(table.markdown() if form is Format.MARKDOWN else table.latex())


def show_json(value: Any) -> None:
    print(json.dumps(_finite(value), indent=2, default=_json_default, ensure_ascii=False))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _json_default(value: Any) -> Any:
    if hasattr(value, "__float__"):  # SQL sums integers into decimals
        return int(value) if value == int(value) else float(value)
    return str(value)


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, default=_json_default)
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value


def _print_plain(table: Table, piped_width: int) -> None:
    sized = sys.stdout.isatty() or "COLUMNS" in os.environ
    console = Console(width=None if sized else piped_width)
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
    header, *rows = table.text_rows()
    widths = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]
    fits = sum(widths) + 2 * (len(widths) - 1) <= console.width
    if not fits:  # headings give way before figures do
        longest = [max(map(len, column)) for column in zip(*rows, strict=True)] or widths
        header = [
            h.replace(" ", "\n") if len(h) > n else h for h, n in zip(header, longest, strict=True)
        ]
    columns = zip(header, *rows, strict=True)
    for (name, *cells), numeric, width in zip(
        columns, table.numeric_columns(), widths, strict=True
    ):
        known = width if fits else None  # rich is slow to measure thousands of rows
        is_figures = numeric and not fits and all(len(cell) <= LONGEST_FIGURE for cell in cells)
        grid.add_column(
            Text(name),
            justify="right" if numeric else "left",
            overflow="fold",
            width=known,
            no_wrap=is_figures,
        )
    if not any(" " in row[0] or len(row[0]) > console.width // 3 for row in rows):
        grid.columns[0].no_wrap = True  # a name should stay whole, so other columns give way
    for row in rows:
        grid.add_row(*map(Text, row))
    with console.capture() as capture:
        if table.title:
            console.print(Text(printable(table.title), style="bold"))
        console.print(grid)
        for note in table.notes:
            console.print(Text(printable(note), style="dim"))
        if table.command:
            purpose, command = map(printable, table.command)
            console.print(Text(purpose, style="dim"))
            for line in command.split("\n"):
                console.print(Text(_continued(line, console.width)), soft_wrap=True)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))


def _continued(command: str, width: int) -> str:
    """A long command, broken before its options in a way that a shell reads."""
    options: list[str] = []
    for word in map(shlex.quote, shlex.split(command)):
        options.append(word if word.startswith("--") or not options else f"{options.pop()} {word}")
    lines = [f"  {options[0]}"]
    for option in options[1:]:
        if len(lines[-1]) + len(option) + 3 > width:
            lines.append("   ")
        lines[-1] += f" {option}"
    return " \\\n".join(lines)
