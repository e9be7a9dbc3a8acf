"""One example's thoughts through the logit lens, as a table, as text or as a figure."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
import pandas
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from lyot_ray.analysis.tables import printable
from lyot_ray.errors import InputError
from lyot_ray.tasks.examples import Examples, Floats

LIKELIEST = 4


class Picture(Figure):
    def savefig(self, *arguments: Any, **options: Any) -> None:
        with matplotlib.style.context("default"):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        """A notebook shows it, whether or not pyplot is in use."""
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


@dataclass(frozen=True)
class Lens:
    """Each thought's likeliest words beside the right step, and last the answer's first word."""

    task: Examples
    probabilities: Floats
    """[thought, token]"""
    meanings: Sequence[str]
    """What each thought should hold, as far as that is known."""

    @property
    def titles(self) -> list[str]:
        return [*(f"thought {k}" for k in range(1, len(self.probabilities))), "answer"]

    def frame(self) -> pandas.DataFrame:
        words = self.task.vocabulary.words
        return pandas.DataFrame(self.probabilities[:, : len(words)], self.titles, words)

    def text(self) -> str:
        right, (words, shares) = self._right(), self._likeliest()
        wide = max(map(len, ["right", *right])), max(len(word) for row in words for word in row)
        lines = [self.task.table()["prompt"][0], "", f"{'':12}{'right':{wide[0]}}  likeliest"]
        for title, step, own, their in zip(self.titles, right, words, shares, strict=True):
            cells = (
                f"{word:>{wide[1]}} {share:.2f}" for word, share in zip(own, their, strict=True)
            )
            lines.append(f"{title:12}{step:{wide[0]}}  {'   '.join(cells)}")
        return printable("\n".join(lines))

    @matplotlib.style.context(["default", {"text.parse_math": False}])
    def figure(self) -> Figure:
        words, shares = self._likeliest()
        figure = Picture(figsize=(6, 0.3 * len(words) + 1), layout="constrained")
        axes = figure.subplots()
        axes.imshow(shares, "Blues", aspect="auto", vmin=0, vmax=1)
        for (row, column), share in np.ndenumerate(shares):
            ink, text = "white" if share > 0.6 else "black", f"{words[row][column]}  ({share:.2f})"
            axes.text(column, row, text, ha="center", va="center", fontsize=8, color=ink)
        axes.set_yticks(range(len(words)), self.titles)
        axes.set(xticks=[], xlabel="the likeliest words, with their probabilities")
        axes.set_title(self.task.table()["prompt"][0], fontsize=9, wrap=True)
        if any(right := self._right()):
            beside = axes.secondary_yaxis("right")
            beside.set_yticks(range(len(words)), right)
            beside.set_ylabel("the right step")
        return figure

    def _right(self) -> list[str]:
        thoughts = len(self.probabilities) - 1
        return [
            *[*self.meanings, *[""] * thoughts][:thoughts],
            self.task.table()["answer"][0] or "",
        ]

    def _likeliest(self) -> tuple[list[list[str]], Floats]:
        top = (-self.probabilities).argsort(axis=1, kind="stable")[:, :LIKELIEST]
        words = [list(map(self.task.vocabulary.spell, row)) for row in top.tolist()]
        return words, np.take_along_axis(self.probabilities, top, axis=1)


def check_picture_name(out: Path) -> None:
    if out.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"{out}: a picture's name ends in .png, .pdf or .svg")
