"""Figures with a panel for each row of the table, and a line for each seed."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import product
from textwrap import fill

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from lyot_ray.analysis import notes
from lyot_ray.analysis.figures.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    UNFINISHED,
    Drawing,
    accuracy_axis,
    seed_style,
)
from lyot_ray.analysis.groups import Group
from lyot_ray.analysis.levels import CEILING, one_arm_level
from lyot_ray.config.staging import Threshold, awaited_score
from lyot_ray.records import FINISHED, LENS, EpochRecord
from lyot_ray.store.schema import RunRow

COLUMNS = 4
TITLE_LETTERS = 30
LENS_LINES = {
    "frontier": (GREY, "the whole frontier"),
    "strongest": (BLUE, "its likeliest member"),
    "weakest": (ORANGE, "its least likely"),
}


def learning_curves(groups: Sequence[Group]) -> Drawing:
    def draw(axes: Axes, group: Group) -> None:
        accuracy_axis(axes, "", [group.chance])
        axes.axhline(CEILING, color=GREY, linestyle="--", linewidth=0.8)
        if level := one_arm_level(group):
            axes.axhline(level, color=ORANGE, linestyle=":", linewidth=0.8)
        for run, history in group.all_histories:
            _plot_by_stage(axes, run, history, [r.scores["eval/acc"].value for r in history])

    figure = panel_grid(groups, draw, "step", "validation accuracy", share_x=True)
    legend_above(
        figure,
        Line2D([], [], color=BLUE, label="a seed"),
        *_unfinished_entry(groups),
        _stage_change_entry(),
        Line2D([], [], color=GREY, linestyle=":", label="chance"),
        *_one_branch_entry(groups),
        Line2D([], [], color=GREY, linestyle="--", label="ceiling"),
    )
    caption = "Accuracy on the full task, on the validation set. A dot marks a run's end."
    return Drawing("curves", "Each seed's learning curve", figure, caption, _warnings(groups))


def awaited_scores(groups: Sequence[Group]) -> Drawing | None:
    """Until its last stage, a run's accuracy says little of how it is doing."""

    def draw(axes: Axes, group: Group) -> None:
        for run, history in (
            each for each in group.all_histories if each[0].status not in FINISHED
        ):
            gate = Threshold(metric=run.gate, threshold=run.threshold) if run.gate else None
            ends = group.traces[run.run_id].last_stage, json.loads(run.config)["solved_at"]
            metrics, goals = zip(*(awaited_score(gate, r, *ends) for r in history), strict=True)
            edges = [0, *(record.step for record in history)]
            axes.stairs(np.array(goals, float), edges, baseline=None, color=ORANGE, linewidth=0.8)
            scores = [r.scores[metric].value for r, metric in zip(history, metrics, strict=True)]
            _plot_by_stage(axes, run, history, scores)
        axes.set_ylim(-0.04, 1.04)

    if not (groups := [group for group in groups if not group.counted]):
        return None
    figure = panel_grid(groups, draw, "step", "score at its stage", share_x=True)
    threshold = Line2D([], [], color=ORANGE, label="threshold")
    legend_above(figure, *_unfinished_entry(groups), _stage_change_entry(), threshold)
    caption = (
        "The validation score of the stage that each run is training, as its gate measures it. "
        "At the last stage, that is the accuracy on the full task."
    )
    return Drawing("unfinished", "What the unfinished runs are waiting for", figure, caption)


def stage_maps(groups: Sequence[Group]) -> Drawing:
    def draw(axes: Axes, group: Group) -> None:
        histories = [history for _, history in group.histories]
        longest = max(histories, key=len)
        names = [name for name in longest[0].scores if re.fullmatch(r"stage\d+/coverage", name)]
        values = [
            [
                [h[min(epoch, len(h) - 1)].scores[name].value for epoch in range(len(longest))]
                for name in [*names, "eval/acc"]
            ]
            for h in histories
            if all(name in h[0].scores for name in names)
        ]
        extent = (0, longest[-1].step, -0.5, len(names) + 0.5)
        mean = np.mean(values, axis=0)
        axes.imshow(
            mean,
            "Blues",
            aspect="auto",
            origin="lower",
            vmin=0,
            vmax=1,
            extent=extent,
            interpolation="nearest",
        )
        for history in histories:
            stages = [min(record.stage, len(names)) for record in history]
            edges = [0, *(record.step for record in history)]
            axes.stairs(stages, edges, baseline=None, color=ORANGE, linewidth=1, alpha=0.8)
        axes.set_facecolor("0.88")
        axes.set_xlim(0, last_step)
        axes.set_yticks(range(len(names) + 1), [*map(str, range(len(names))), "answer"])

    ends = [max(history[-1].step for _, history in group.histories) for group in groups]
    last_step = max(ends)
    figure = panel_grid(groups, draw, "step", "stage", share_x=True, share_y=False)
    label = "coverage\n(top row: accuracy)"
    slimness = 8 * figure.get_figheight() - 6  # so that the bar is as wide with any number of rows
    figure.colorbar(figure.axes[0].images[0], ax=figure.axes, label=label, aspect=slimness)
    entries = [Line2D([], [], color=ORANGE, label="the stage that a seed is training")]
    if min(ends) < last_step:
        entries.append(Line2D([], [], color="0.88", linewidth=6, label="all seeds have ended"))
    legend_above(figure, *entries)
    caption = (
        "The share of validation tasks on which the model holds all that is right at each stage, "
        "as a mean over seeds. "
        "A run that has ended keeps its last value."
    )
    return Drawing("stages", "Stages by step", figure, caption, _warnings(groups))


def frontier(groups: Sequence[Group]) -> Drawing | None:
    def draw(axes: Axes, group: Group) -> None:
        for _, history in group.histories:
            lines = defaultdict(list)
            for name, score in history[-1].scores.items():
                if name.startswith("thought"):
                    lines[name.partition("/")[2]].append(score.value)
            for part, (color, _) in LENS_LINES.items():
                thoughts = range(1, len(lines[part]) + 1)
                axes.plot(
                    thoughts, lines[part], "o-", color=color, linewidth=1, markersize=2, alpha=0.7
                )
        axes.set_ylim(-0.04, 1.04)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))

    name = "thought1/frontier"
    if not (groups := [g for g in groups if any(name in own[-1].scores for _, own in g.histories)]):
        return None
    figure = panel_grid(groups, draw, "thought", "probability")
    legend_above(figure, *(Line2D([], [], color=c, label=text) for c, text in LENS_LINES.values()))
    caption = (
        "On the test set, at each run's end. The frontier is all that is right at that hop. "
        "A model that holds every branch has its likeliest "
        "and least likely node close together. One that follows one branch has them far apart."
    )
    return Drawing("frontier", "The frontier in each thought", figure, caption, _warnings(groups))


def lens_by_step(groups: Sequence[Group]) -> Drawing | None:
    lines = LENS_LINES | {"one_arm": (GREEN, "tasks on one branch")}

    def draw(axes: Axes, group: Group) -> None:
        for (run, history), (part, (color, _)) in product(group.all_histories, lines.items()):
            points = [(r.step, s.value) for r in history if (s := r.scores.get(f"{LENS}{part}"))]
            axes.plot(*zip(*points, strict=True), color=color, alpha=0.7, **seed_style(run))
        axes.set_ylim(-0.04, 1.04)

    name = f"{LENS}frontier"
    groups = [g for g in groups if any(name in own[-1].scores for _, own in g.all_histories)]
    if not groups:
        return None
    figure = panel_grid(groups, draw, "step", "probability, or share", share_x=True)
    entries = (Line2D([], [], color=color, label=text) for color, text in lines.values())
    legend_above(figure, *entries, *_unfinished_entry(groups))
    caption = (
        "The logit lens on the validation set, as a mean over all thoughts, for each seed. "
        "The green line is the share of tasks in which most thoughts follow a single branch."
    )
    return Drawing("lens", "What the thoughts hold, by step", figure, caption, _warnings(groups))


def _plot_by_stage(
    axes: Axes, run: RunRow, history: Sequence[EpochRecord], values: Sequence[float]
) -> None:
    steps, stages = np.array([(record.step, record.stage) for record in history]).T
    changed = np.append(np.diff(stages) != 0, False)
    axes.plot(steps, values, color=BLUE, alpha=0.7, **seed_style(run))
    axes.plot(steps[changed], np.array(values)[changed], "^", color=GREEN, markersize=3)


def _stage_change_entry() -> Line2D:
    return Line2D([], [], color=GREEN, marker="^", linestyle="", markersize=4, label="stage change")


def _one_branch_entry(groups: Sequence[Group]) -> list[Line2D]:
    entry = Line2D([], [], color=ORANGE, linestyle=":", label="following one branch")
    return [entry] if any(map(one_arm_level, groups)) else []


def _unfinished_entry(groups: Sequence[Group]) -> list[Line2D]:
    entry = Line2D([], [], color=BLUE, label="an unfinished seed", **UNFINISHED)
    return [] if all(group.counted for group in groups) else [entry]


def _warnings(groups: Sequence[Group]) -> list[str]:
    return list(notes.on_early_stops(groups))


def panel_grid(
    groups: Sequence[Group],
    draw: Callable[[Axes, Group], None],
    x_label: str,
    y_label: str,
    share_x: bool = False,
    share_y: bool = True,
) -> Figure:
    columns = min(COLUMNS, len(groups))
    rows = -(-len(groups) // columns)
    figure = Figure(figsize=(max(2.2 * columns, 6), 1.6 * rows + 0.8), layout="constrained")
    grid = figure.subplots(rows, columns, sharex=share_x, sharey=share_y, squeeze=False).ravel()
    for axes in grid[len(groups) :]:
        axes.remove()
    for axes, group in zip(grid, groups, strict=False):
        draw(axes, group)
        solved = f"({group.solved_text}\N{NO-BREAK SPACE}solved)"
        title = f"{group.label} {solved}" if group.settings.get("solved_at", 1) else group.label
        title = title if group.finished else f"{group.label} (unfinished)"
        axes.set_title(fill(title, TITLE_LETTERS, break_on_hyphens=False))
        axes.tick_params(labelbottom=True)
    figure.supxlabel(x_label, fontsize=9)
    figure.supylabel(y_label, fontsize=9)
    return figure


def legend_above(figure: Figure, *lines: Artist) -> None:
    letters = sum(len(str(line.get_label())) + 7 for line in lines)  # a sample takes about seven
    columns = len(lines) if letters <= 16 * figure.get_figwidth() else 3
    figure.legend(handles=lines, loc="outside upper center", ncols=columns, frameon=False)
