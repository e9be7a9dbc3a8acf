"""Accuracy against what an answer costs, and against the thoughts that a model is given."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator

from lyot_ray.analysis import costs
from lyot_ray.analysis.costs import Cost
from lyot_ray.analysis.evaluations import Evaluation, warnings_on
from lyot_ray.analysis.figures.style import (
    COLORS,
    COLUMN_INCHES,
    MARKERS,
    PAGE_INCHES,
    Drawing,
    accuracy_axis,
    legend_below,
    warnings_about,
)
from lyot_ray.analysis.groups import Group

HEIGHT_INCHES, MOST_PANELS = 2.3, 3
WIDE_RANGE = 10
"""Costs that differ by this factor get a logarithmic axis."""


def cost_figure(groups: Sequence[Group]) -> Drawing:
    shown = [(group, cost) for group in groups if (cost := Cost.of(group)) and group.by_seed]
    figure = Figure(figsize=(PAGE_INCHES, HEIGHT_INCHES), layout="constrained")
    panels = {
        "passes, one after another": [cost.passes for _, cost in shown],
        "milliseconds for each question": [1000 * cost.seconds for _, cost in shown],
    }
    for axes, (label, values) in zip(
        figure.subplots(1, 2, sharey=True), panels.items(), strict=True
    ):
        for place, ((group, _), value) in enumerate(zip(shown, values, strict=True)):
            style = _style(place)
            if group.interval:
                axes.vlines(value, *group.interval, color=style["color"], linewidth=0.8)
            axes.plot(value, fmean(group.by_seed.values()), markersize=5, **style)
        _cost_axis(axes, label, values)
        accuracy_axis(axes, "", (group.chance for group, _ in shown))
    figure.axes[0].set_ylabel("test accuracy")
    entries = [(Line2D([], [], lw=0, **_style(n)), g.label) for n, (g, _) in enumerate(shown)]
    legend_below(figure, entries)
    caption = (
        "A point is a method's mean over seeds, with its 95% interval, and the dotted line is "
        f"chance. The time is {costs.how_timed(groups)}."
    )
    warnings = warnings_about([group for group, _ in shown], intervals=True)
    return Drawing("cost", "Accuracy against cost", figure, caption, warnings)


def thoughts_figure(evaluations: Sequence[Evaluation], labels: Sequence[str]) -> Drawing | None:
    """A line for each row that `eval --thoughts` has scored with two or more numbers.

    `labels` has all rows in order, so that each keeps its colour from figure to figure.
    """
    lines: dict[str, dict[str, list[Evaluation]]] = {}
    for each in evaluations:
        if each.thoughts is not None and each.depth is None and not each.halt:
            lines.setdefault(each.tasks_and_way, {}).setdefault(each.group.label, []).append(each)
    panels = {
        title: drawn
        for title, own in lines.items()
        if (drawn := {label: line for label, line in own.items() if len(line) > 1})
    }
    if not panels:
        return None
    arms = list(dict.fromkeys(label for own in panels.values() for label in own))
    columns, rows = min(len(panels), MOST_PANELS), -(-len(panels) // MOST_PANELS)
    size = COLUMN_INCHES if columns == 1 else PAGE_INCHES, rows * HEIGHT_INCHES
    figure = Figure(figsize=size, layout="constrained")
    for number, (title, own) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        for label, line in own.items():
            style, thoughts = _style(labels.index(label)), [each.thoughts or 0 for each in line]
            axes.plot(thoughts, [each.accuracy for each in line], markersize=4, lw=1, **style)
            for count, each in zip(thoughts, line, strict=True):
                if each.interval:
                    axes.vlines(count, *each.interval, color=style["color"], linewidth=0.8)
        accuracy_axis(axes, "accuracy", (line[0].chance for line in own.values()))
        axes.set(title=title, xlabel="thoughts at test time")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    keys = [(Line2D([], [], lw=1, **_style(labels.index(arm))), arm) for arm in arms]
    legend_below(figure, keys)
    caption = (
        "Accuracy with each number of thoughts at test time, as a mean over "
        "seeds with its 95% interval. The dotted line is chance."
    )
    drawn_lines = [each for own in panels.values() for line in own.values() for each in line]
    return Drawing(
        "thoughts", "Accuracy against thoughts", figure, caption, [*warnings_on(drawn_lines)]
    )


def _style(place: int) -> dict[str, Any]:
    marker = MARKERS[(place + place // len(COLORS)) % len(MARKERS)]
    return {"color": COLORS[place % len(COLORS)], "marker": marker}


def _cost_axis(axes: Axes, label: str, values: Sequence[float]) -> None:
    axes.set_xlabel(label)
    if max(values) > WIDE_RANGE * min(values):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    else:
        axes.set_xlim(0, 1.1 * max(values))
