"""Accuracy on the graphs that `lyot eval` was given."""

from collections.abc import Sequence
from textwrap import fill

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from lyot_ray.analysis.evaluations import Evaluation, warnings_on
from lyot_ray.analysis.figures.style import (
    COLORS,
    GREY,
    MARKERS,
    PAGE_INCHES,
    Drawing,
    legend_below,
)

MOST_INCHES = 9
LABEL_LETTERS = 45


def evaluation_figure(evaluations: Sequence[Evaluation]) -> Drawing:
    rows = list(dict.fromkeys(each.subject for each in evaluations))
    arms = list(dict.fromkeys(each.group.label for each in evaluations))
    height = min(0.8 + len(rows) * (0.22 + 0.07 * len(arms)), MOST_INCHES)
    figure = Figure(figsize=(PAGE_INCHES, height), layout="constrained")
    axes = figure.subplots()
    colors = {arm: COLORS[index % len(COLORS)] for index, arm in enumerate(arms)}
    markers = {arm: MARKERS[(i + i // len(COLORS)) % len(MARKERS)] for i, arm in enumerate(arms)}
    for each in evaluations:
        arm, seeds = each.group.label, list(each.by_seed.values())
        y = rows.index(each.subject) + 0.7 * ((arms.index(arm) + 0.5) / len(arms) - 0.5)
        axes.plot(seeds, [y] * len(seeds), ".", color=colors[arm], markersize=4, alpha=0.45)
        if each.interval:
            axes.hlines(y, *each.interval, color=colors[arm], linewidth=0.8)
        axes.plot(each.accuracy, y, markers[arm], color=colors[arm], markersize=4)
    axes.set_yticks(range(len(rows)), [fill(text, LABEL_LETTERS) for text in rows])
    for row in range(1, len(rows)):
        axes.axhline(row - 0.5, color="0.85", linewidth=0.6)
    for row, chance in {rows.index(each.subject): each.chance for each in evaluations}.items():
        axes.vlines(chance, row - 0.5, row + 0.5, GREY, ":", linewidth=0.8, zorder=0)
    axes.set(xlim=(-0.02, 1.02), ylim=(len(rows) - 0.5, -0.5), xlabel="accuracy")
    samples = (Line2D([], [], color=colors[arm], marker=markers[arm], lw=0.8) for arm in arms)
    legend_below(figure, list(zip(samples, arms, strict=True)))
    caption = (
        "Accuracy of each run's tested weights on other tasks. A marker is the mean over seeds, "
        "with its 95% interval, and a small dot is a seed. The dotted line is chance."
    )
    warnings = list(warnings_on(evaluations))
    return Drawing("generalisation", "On other tasks", figure, caption, warnings)
