"""A table of plain values, as Markdown or LaTeX. Users' text stays text in both."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from textwrap import indent
from typing import Any, Self

LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # or a row's start joins its `\\`
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "\u2020": r"\textsuperscript{\dag}",
    "\n": " ",
}


def printable(text: str) -> str:
    """The text with its control characters replaced, as they would move a terminal's cursor."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def cell_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
    return "" if value is None else printable(str(value))


def share_text(value: float | None) -> str | None:
    return None if value is None else f"{value:.3f}"


def interval_text(low: float, high: float) -> str:
    """An interval as text, rounded outwards so that it never reads as narrower than it is."""
    low, high = round(1000 * low, 6), round(1000 * high, 6)
    return f"{math.floor(low) / 1000:.3f}-{math.ceil(high) / 1000:.3f}"


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    title: str | None = None
    notes: Sequence[str] = ()
    command: tuple[str, str] | None = None
    """A purpose, and the commands for it, a line each. LaTeX leaves them out."""

    @classmethod
    def of(
        cls, records: Sequence[dict[str, Any]], title: str | None = None, notes: Sequence[str] = ()
    ) -> Self:
        columns = list(dict.fromkeys(key for record in records for key in record))
        return cls(
            columns, [[record.get(key) for key in columns] for record in records], title, notes
        )

    def without_empty_columns(self) -> Self:
        kept = [i for i in range(len(self.columns)) if any(cell_text(r[i]) for r in self.rows)]
        rows = [[row[i] for i in kept] for row in self.rows]
        return replace(self, columns=[self.columns[i] for i in kept], rows=rows)

    @property
    def all_notes(self) -> list[str]:
        return [*self.notes, *([" ".join(self.command)] if self.command else [])]

    def text_rows(self) -> list[list[str]]:
        """The header, then the rows."""
        return [[cell_text(value) for value in row] for row in (self.columns, *self.rows)]

    def numeric_columns(self) -> list[bool]:
        return [
            any(cells)
            and all(re.fullmatch(r"([-+>(]?\d[\d.,/e±+-]*[%)]?)?", cell) for cell in cells)
            for _, *cells in zip(*self.text_rows(), strict=True)
        ]

    def markdown(self) -> str:
        header, *rows = ([_markdown(cell) for cell in row] for row in self.text_rows())
        rule = ["--:" if numeric else "---" for numeric in self.numeric_columns()]
        blocks = [
            f"**{_markdown(self.title)}**" if self.title else "",
            "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows)),
            "\n".join(f"- {_markdown(note)}" for note in self.notes),
            self.command[0] if self.command else "",
            indent(printable(self.command[1]), "    ") if self.command else "",
        ]
        return "\n\n".join(filter(None, blocks))

    def latex(self) -> str:
        """A `table` float, which needs the booktabs package."""
        header, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in self.text_rows())
        alignment = "".join("r" if numeric else "l" for numeric in self.numeric_columns())
        caption = " ".join(filter(None, [self.title and f"{self.title}.", *self.notes]))
        return "\n".join(
            [
                r"\begin{table}[htbp]",
                r"\centering\small",
                *([rf"\caption{{{latex_text(caption)}}}"] if caption else []),
                rf"\begin{{tabular}}{{{alignment}}}",
                *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
                r"\end{tabular}",
                r"\end{table}",
            ]
        )


def _markdown(text: str) -> str:
    special = r"([\\|*`<\[~$]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;))"
    return re.sub(special, r"\\\1", text).replace("\n", "<br>")


def latex_text(text: str) -> str:
    return "".join(LATEX_ESCAPES.get(character, character) for character in printable(text))
