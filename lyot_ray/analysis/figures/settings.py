"""Score and steps to solve against a setting that varies, and as a heat map over two."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from lyot_ray.analysis import statistics
from lyot_ray.analysis.figures.style import (
    COLORS,
    GREY,
    MARKERS,
    PAGE_INCHES,
    Drawing,
    accuracy_axis,
    legend_below,
    warnings_about,
)
from lyot_ray.analysis.grids import value_order
from lyot_ray.analysis.groups import Group
from lyot_ray.analysis.labels import setting_text
from lyot_ray.records import Status

MOST_TICKS = 9
MOST_LANES = 5
MOST_WRITTEN_CELLS = 64
LOGARITHMIC_FROM = 10
"""The ratio of the largest value to the smallest from which an axis is logarithmic."""
STEPS_CAPTION = "In the mean of the steps, an unsolved run counts as the budget, {:,}."


def setting_figures(groups: Sequence[Group]) -> Iterator[Drawing]:
    scored = [group for group in groups if group.scored]
    for key in dict.fromkeys(key for group in scored for key in group.place.point):
        along = [group for group in scored if key in group.place.point]
        if len(_values(along, key)) > 1:
            yield _against(along, key)
    grids = defaultdict(list)
    for group in scored:
        grids[group.place.sweep, group.place.arm].append(group)
    # A sampler's points share no row or column, and configs of a third setting would share a cell.
    whole = [grid for grid in grids.values() if _is_a_grid_of_two(grid)]
    for number, grid in enumerate(whole, 1):
        yield _heat_map(grid, f"heat-map{number if len(whole) > 1 else ''}")


def _values(groups: Sequence[Group], key: str) -> list[Any]:
    values = {repr(group.place.point[key]): group.place.point[key] for group in groups}
    return sorted(values.values(), key=value_order)


def _horizon(groups: Sequence[Group]) -> int:
    return min((budget for group in groups for budget in group.budgets), default=0)


def _against(groups: Sequence[Group], key: str) -> Drawing:
    series = defaultdict(list)
    for group in sorted(groups, key=lambda group: value_order(group.place.point[key])):
        series[group.place.without(key)].append(group)
    is_joined = len(series) <= len(COLORS) and len(series) < len(groups)
    lines = dict(sorted(series.items())) if is_joined else {"": list(groups)}

    figure = Figure(figsize=(PAGE_INCHES, 2.3), layout="constrained")
    on_score, on_steps = figure.subplots(1, 2, sharex=True)
    place, horizon = _setting_axis(on_score, _values(groups, key)), _horizon(groups)
    lanes = _lanes([group for line in lines.values() for group in line], key)
    entries: list[tuple[Any, str]] = []
    for index, (name, line) in enumerate(lines.items()):
        look: dict[str, Any] = {"color": COLORS[index], "marker": MARKERS[index], "markersize": 4}
        look.update(linewidth=1, linestyle="-" if is_joined else "")
        x = [place(group.place.point[key], lanes[group.label]) for group in line]
        seeds = [list(group.by_seed.values()) for group in line]
        _draw(on_score, x, seeds, [group.interval for group in line], look)
        seeds = [list(group.steps_by_seed(horizon).values()) for group in line]
        spans = [statistics.interval_across_seeds(each, horizon) for each in seeds]
        _draw(on_steps, x, seeds, spans, look)
        if name:
            entries.append((Line2D([], [], **look), name))
    accuracy_axis(on_score, "test accuracy", (group.chance for group in groups))
    on_steps.axhline(horizon, color=GREY, linestyle="--", linewidth=0.8, zorder=0)
    on_steps.set(ylim=(0, 1.08 * max(horizon, 1)), ylabel="steps to solve", xlabel=key)
    on_score.set(xlabel=key)
    entries += [
        (Line2D([], [], color=GREY, linestyle="", marker="."), "a seed"),
        (Line2D([], [], color=GREY, linestyle=":", linewidth=0.8), "chance"),
        (Line2D([], [], color=GREY, linestyle="--", linewidth=0.8), "unsolved"),
    ]
    legend_below(figure, entries)

    caption = (
        f"Test accuracy and steps to solve, against {key}. A marker is the mean over seeds, with "
        f"its 95% interval, and a small dot is a seed. {STEPS_CAPTION.format(horizon)}"
    )
    warnings = warnings_about(groups, intervals=True)
    if not is_joined and len(series) > 1:
        warnings.insert(0, "The points differ in other ways too, so no line joins them.")
    name = "by-" + re.sub(r"[^A-Za-z0-9_]", "-", key)
    return Drawing(name, f"By {key}", figure, caption, warnings)


def _lanes(groups: Sequence[Group], key: str) -> dict[str, float]:
    """Rows with the same value stand side by side around it, so that their bars show."""
    alike = defaultdict(list)
    for group in groups:
        alike[repr(group.place.point[key])].append(group.label)
    return {
        label: (index - (len(labels) - 1) / 2) * min(1, MOST_LANES / len(labels))
        for labels in alike.values()
        for index, label in enumerate(labels)
    }


def _setting_axis(axes: Axes, values: Sequence[Any]) -> Callable[[Any, float], float]:
    """Sets the scale and ticks. Returns where a value lies, when it is some lanes aside."""
    texts = [setting_text(value) for value in values]
    if not all(type(value) in (int, float) for value in values):
        axes.set_xticks(range(len(values)), texts)
        axes.set_xlim(-0.5, len(values) - 0.5)
        return lambda value, lanes: values.index(value) + 0.08 * lanes
    is_logarithmic = values[0] > 0 and values[-1] >= LOGARITHMIC_FROM * values[0]
    scaled = np.log(values) if is_logarithmic else np.array(values)
    span = float(scaled[-1] - scaled[0])
    if is_logarithmic:
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.xaxis.set_major_formatter("{x:g}")
    if len(values) <= MOST_TICKS and min(b - a for a, b in pairwise(scaled)) > span / 12:
        axes.set_xticks(values, texts)
    if is_logarithmic:
        return lambda value, lanes: value * np.exp(0.012 * span * lanes)
    return lambda value, lanes: value + 0.012 * span * lanes


def _draw(
    axes: Axes,
    x: Sequence[float],
    seeds: Sequence[Sequence[float]],
    intervals: Sequence[tuple[float, float] | None],
    look: dict[str, Any],
) -> None:
    color = look["color"]
    for at, values, interval in zip(x, seeds, intervals, strict=True):
        axes.plot([at] * len(values), values, ".", color=color, markersize=4, alpha=0.45)
        if interval:
            axes.vlines(at, *interval, color=color, linewidth=0.8)
    axes.plot(x, [fmean(values) if values else np.nan for values in seeds], **look)


def _varying(grid: Sequence[Group]) -> list[str]:
    shared = [key for key in grid[0].place.point if all(key in g.place.point for g in grid)]
    return [key for key in shared if len(_values(grid, key)) > 1]


def _is_a_grid_of_two(grid: Sequence[Group]) -> bool:
    keys = _varying(grid)
    cells = {tuple(repr(group.place.point[key]) for key in keys) for group in grid}
    is_aligned = any(len(_values(grid, key)) < len(grid) for key in keys)
    return len(keys) == 2 and len(cells) == len(grid) and is_aligned


def _heat_map(grid: Sequence[Group], name: str) -> Drawing:
    down, across = sorted(_varying(grid), key=lambda key: len(_values(grid, key)))
    rows, columns, horizon = _values(grid, down), _values(grid, across), _horizon(grid)
    accuracy, steps = np.full((2, len(rows), len(columns)), np.nan)
    texts: dict[tuple[int, int], tuple[str, str]] = {}
    for group in grid:
        cell = rows.index(group.place.point[down]), columns.index(group.place.point[across])
        accuracy[cell] = group.accuracy
        steps[cell] = fmean(group.steps_by_seed(horizon).values() or [np.nan])
        cost = f"{steps[cell]:,.0f}\n" if group.endings[Status.SOLVED] else ""
        texts[cell] = f"{group.accuracy:.3f}", f"{cost}{group.solved_text}"

    figure = Figure(figsize=(PAGE_INCHES, min(1 + 0.45 * len(rows), 5)), layout="constrained")
    panels = (
        ("test accuracy", accuracy, "Blues", 1),
        ("steps to solve", steps, "Blues_r", horizon),
    )
    for index, (title, values, colors, top) in enumerate(panels):
        axes = figure.add_subplot(1, 2, index + 1, facecolor="0.88")
        image = axes.imshow(values, colors, aspect="auto", origin="lower", vmin=0, vmax=top)
        if values.size <= MOST_WRITTEN_CELLS:
            for (row, column), text in texts.items():
                is_dark = sum(image.to_rgba(values[row, column])[:3]) < 1.7
                ink = "white" if is_dark else "black"
                axes.text(column, row, text[index], ha="center", va="center", fontsize=6, color=ink)
        axes.set_xticks(range(len(columns)), map(setting_text, columns))
        axes.set_yticks(range(len(rows)), map(setting_text, rows))
        axes.set(title=title, xlabel=across, ylabel="" if index else down)
        figure.colorbar(image, aspect=15, pad=0.02)

    arm = f" of {grid[0].place.arm}" if grid[0].place.arm else ""
    caption = (
        f"Mean test accuracy{arm}, and steps to solve with the runs that solved the task. Darker "
        f"is better, and a grey cell has no score. {STEPS_CAPTION.format(horizon)}"
    )
    return Drawing(name, f"By {down} and {across}", figure, caption, warnings_about(grid))
