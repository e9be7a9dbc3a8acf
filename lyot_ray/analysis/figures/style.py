"""What all figures share: sizes for a paper, colours that colour-blind readers can tell apart."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lyot_ray.analysis import notes
from lyot_ray.analysis.groups import Group, identical_seeds
from lyot_ray.records import FINISHED
from lyot_ray.store.schema import RunRow

BLUE, ORANGE, GREEN, GREY = "#0072B2", "#D55E00", "#009E73", "0.45"
COLORS = (BLUE, ORANGE, GREEN, "#CC79A7", "#E69F00", "#56B4E9", "black", "#8C6D31")
"""Okabe and Ito's colours, with brown for their yellow, which is too faint on white."""
UNFINISHED: dict[str, Any] = {
    "linestyle": (0, (2, 1)),
    "linewidth": 0.8,
    "marker": "o",
    "markevery": [-1],
    "markersize": 3,
    "markerfacecolor": "white",
}
"""How the curve of a run looks that has more to train."""
MARKERS = "osDvP*Xh"
COLUMN_INCHES, PAGE_INCHES = 3.25, 6.75
LEGEND_ROW_INCHES, LEGEND_LETTERS_AN_INCH = 0.15, 17
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # an arm's name is text, whatever it holds
}


def own_style() -> AbstractContextManager[None]:
    """Our style, whatever the user's matplotlibrc or notebook has set. Draw and save within it."""
    return matplotlib.style.context(["default", STYLE])


@dataclass(frozen=True)
class Drawing:
    """A figure with its texts. `name` is the name of its files."""

    name: str
    title: str
    figure: Figure
    caption: str
    warnings: Sequence[str] = ()


def warnings_about(groups: Sequence[Group], *, intervals: bool = False) -> list[str]:
    """The table's notes, as far as they bear on a figure of these rows."""
    return [
        *(notes.on_few_seeds(len(group.by_seed) for group in groups) if intervals else ()),
        *notes.on_the_runs(groups, None),
        *notes.on_early_stops(groups),
        *notes.on_the_gates(groups, identical_seeds(groups)),
    ]


def seed_style(run: RunRow) -> dict[str, Any]:
    ended = {"linewidth": 0.8, "marker": "o", "markevery": [-1], "markersize": 2.5}
    return ended if run.status in FINISHED else UNFINISHED


def accuracy_axis(axes: Axes, label: str, chances: Iterable[float | None]) -> None:
    for chance in {round(each, 2) for each in chances if each}:
        axes.axhline(chance, color=GREY, linestyle=":", linewidth=0.8, zorder=0)
    axes.set(ylim=(-0.04, 1.04), ylabel=label)


def legend_below(figure: Figure, entries: Sequence[tuple[Artist, str]]) -> None:
    """Add a legend in as many columns as fit. The figure grows, so the plot keeps its size."""
    handles, labels = zip(*entries, strict=True)
    width, height = figure.get_size_inches()
    letters = max(map(len, labels)) + 6  # the sample of the line takes about six
    columns = max(1, min(len(labels), int(width * LEGEND_LETTERS_AN_INCH / letters)))
    figure.set_figheight(height + LEGEND_ROW_INCHES * -(-len(labels) // columns))
    spacing = {"columnspacing": 1.0, "handlelength": 1.5, "labelspacing": 0.3}
    options: dict[str, Any] = {"ncols": columns, "frameon": False, "fontsize": 7, **spacing}
    figure.legend(handles, labels, loc="outside lower center", **options)
