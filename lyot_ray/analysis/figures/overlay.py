"""The arms' mean learning curves in one plot, as wide as a paper's column."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from lyot_ray.analysis.figures.style import (
    COLORS,
    COLUMN_INCHES,
    Drawing,
    accuracy_axis,
    legend_below,
    warnings_about,
)
from lyot_ray.analysis.groups import Group
from lyot_ray.analysis.labels import span_text
from lyot_ray.records import EpochRecord
from lyot_ray.tasks.graphs import Floats, Ints

Histories = Mapping[str, Sequence[EpochRecord]]
"""By run id."""
LINES = ("-", "--", ":")


def seed_curves(group: Group, histories: Histories) -> tuple[Ints, Floats]:
    """Steps, and [seed, step] accuracy of the scored runs. One that ended keeps its last value."""
    runs = [run for run in group.counted if histories[run.run_id]]
    steps = np.unique([record.step for run in runs for record in histories[run.run_id]])
    curves: dict[int, list[Floats]] = {}
    for run in runs:
        own = np.array([(r.step, r.scores["eval/acc"].value) for r in histories[run.run_id]])
        curves.setdefault(run.seed, []).append(np.interp(steps, *own.T))
    return steps, np.array([np.mean(each, axis=0) for each in curves.values()])


def mean_curves(groups: Sequence[Group], histories: Histories) -> Drawing | None:
    shown = [group for group in groups if len(seed_curves(group, histories)[0])]
    if not shown:
        return None
    figure = Figure(figsize=(COLUMN_INCHES, 2.2), layout="constrained")
    axes, entries = figure.subplots(), []
    for index, group in enumerate(shown):
        steps, curves = seed_curves(group, histories)
        color, style = COLORS[index % len(COLORS)], LINES[index // len(COLORS) % len(LINES)]
        mean = curves.mean(axis=0)
        band = curves.min(axis=0), curves.max(axis=0)
        axes.fill_between(steps, *band, color=color, alpha=0.15, linewidth=0)
        (line,) = axes.plot(steps, mean, style, color=color, linewidth=1.1)
        axes.plot(steps[-1], mean[-1], "o", color=color, markersize=2.5)
        entries.append((line, group.label))
    accuracy_axis(axes, "validation accuracy")
    axes.set(xlabel="step", xlim=(0, None))
    legend_below(figure, entries)

    seeds = span_text([len(group.by_seed) for group in shown])
    caption = (
        f"Accuracy on the full task, as a mean over {seeds} seed(s), in a band from the lowest to "
        "the highest. A run that has ended keeps its last value, and a dot marks where the last "
        "one ended. The dotted line is chance."
    )
    return Drawing("overlay", "Mean learning curves", figure, caption, warnings_about(groups))
