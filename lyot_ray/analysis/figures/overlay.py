"""The arms' mean curves of one score in one plot, as wide as a paper's column."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from lyot_ray.analysis.figures.style import (
    COLORS,
    COLUMN_INCHES,
    UNFINISHED,
    Drawing,
    accuracy_axis,
    legend_below,
    seed_style,
    warnings_about,
)
from lyot_ray.analysis.groups import Group
from lyot_ray.analysis.labels import seeds_text, span_text
from lyot_ray.records import CUSTOM, TRAINERS_OWN, EpochRecord, Score
from lyot_ray.tasks.examples import Floats, Ints

LINES = ("-", "--", ":")
MOST_CUSTOM_FIGURES = 24


def seed_curves(group: Group, metric: str) -> tuple[Ints, Floats]:
    """Steps, and [seed, step] values of the scored runs. One that ended keeps its last value.

    A run has NaN before its first value, as it may have been given the metric late.
    """
    points = [
        (run.seed, own) for run, history in group.histories if len(own := _points(history, metric))
    ]
    steps = np.unique([step for _, own in points for step in own[:, 0]])
    curves: dict[int, list[Floats]] = {}
    for seed, own in points:
        left = None if metric == "eval/acc" else np.nan
        curves.setdefault(seed, []).append(np.interp(steps, own[:, 0], own[:, 1], left))
    return steps, np.array([np.mean(each, axis=0) for each in curves.values()])


def _points(history: Sequence[EpochRecord], metric: str) -> Floats:
    """A metric's curve as [epoch, (step, value)], less the values that are no numbers."""
    found = ((record.step, record.scores.get(metric, Score(np.nan)).value) for record in history)
    return np.array([point for point in found if np.isfinite(point[1])])


def _on_missing_values(groups: Sequence[Group], metric: str) -> Iterator[str]:
    for group in groups:
        if lacking := {run.seed for run, own in group.histories if not len(_points(own, metric))}:
            note = f"{group.label} has no number for it on {seeds_text(lacking)}"
            if any(run.seed not in lacking for run, _ in group.histories):
                yield f"{note}, so its mean is of the others."


def mean_curves(groups: Sequence[Group]) -> Drawing | None:
    if not (figure := _overlaid(groups, "eval/acc")):
        return None
    accuracy_axis(figure.axes[0], "validation accuracy", (g.chance for g in groups))
    caption = (
        f"Accuracy on the full task, {_as_a_mean(groups, 'eval/acc')} The dotted line is chance."
    )
    title = "Mean learning curves" if any(g.histories for g in groups) else "Learning curves"
    return Drawing("overlay", title, figure, caption, warnings_about(groups))


def custom_curves(groups: Sequence[Group]) -> Iterator[Drawing]:
    """A figure for each value that the user's metrics gave, and for each part of a loss."""
    records = (record for group in groups for _, own in group.all_histories for record in own)
    metrics = sorted({name for r in records for name in r.scores if _is_custom(name)})
    used: Counter[str] = Counter()
    warnings = warnings_about(groups) if metrics else []
    if len(metrics) > MOST_CUSTOM_FIGURES:
        warnings.append(f"Only {MOST_CUSTOM_FIGURES} of {len(metrics)} custom values are drawn.")
    for metric in metrics[:MOST_CUSTOM_FIGURES]:
        if figure := _overlaid(groups, metric):
            figure.axes[0].set_ylabel(name := metric.removeprefix(CUSTOM))
            used[file := re.sub(r"[^a-z0-9]+", "-", metric.lower())[:100]] += 1
            if used[file] > 1:
                file += f".{used[file]}"
            what = "Your metric" if metric.startswith(CUSTOM) else "A part of the loss"
            caption = f"{what} after each epoch, {_as_a_mean(groups, metric)}"
            own = [*_on_missing_values(groups, metric), *warnings]
            yield Drawing(file, f"{name} by step", figure, caption, own)


def _is_custom(metric: str) -> bool:
    is_loss_part = metric.startswith("train/") and metric not in TRAINERS_OWN
    return is_loss_part or metric.startswith(CUSTOM)


def _overlaid(groups: Sequence[Group], metric: str) -> Figure | None:
    """One plot of all rows' curves. A row has the same colour in every such figure."""
    figure = Figure(figsize=(COLUMN_INCHES, 2.2), layout="constrained")
    axes, entries = figure.subplots(), []
    for index, group in enumerate(group for group in groups if group.all_histories):
        steps, curves = seed_curves(group, metric)
        color, style = COLORS[index % len(COLORS)], LINES[index // len(COLORS) % len(LINES)]
        if not group.counted:
            for run, history in group.all_histories:
                if len(points := _points(history, metric)):
                    axes.plot(*points.T, color=color, **seed_style(run))
            if any(line.get_color() == color for line in axes.lines):
                sample = Line2D([], [], color=color, **UNFINISHED)
                entries.append((sample, f"{group.label} (unfinished)"))
        elif len(steps):
            mean, band = curves.mean(axis=0), (curves.min(axis=0), curves.max(axis=0))
            axes.fill_between(steps, *band, color=color, alpha=0.15, linewidth=0)
            (line,) = axes.plot(steps, mean, style, color=color, linewidth=1.1)
            axes.plot(steps[-1], mean[-1], "o", color=color, markersize=2.5)
            entries.append((line, group.label))
    if not entries:
        return None
    axes.set(xlabel="step", xlim=(0, None))
    legend_below(figure, entries)
    return figure


def _as_a_mean(groups: Sequence[Group], metric: str) -> str:
    seeds = [n for group in groups if (n := len(seed_curves(group, metric)[1]))]
    unfinished = "A thin line is one seed of a row with no mean, and dashed if it is unfinished."
    if not seeds:
        return f"so far. {unfinished}"
    text = (
        f"as a mean over {span_text(seeds)} seed(s), in a band from the lowest to the highest. "
        "A run that has ended keeps its last value, and a dot marks where the last one ended."
    )
    if any(group.all_histories and not group.counted for group in groups):
        text += f" {unfinished}"
    return text
