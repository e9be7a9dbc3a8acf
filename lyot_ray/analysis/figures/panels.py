"""Figures with a panel for each row of the table, and a line for each seed."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from textwrap import fill

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from lyot_ray.analysis import notes
from lyot_ray.analysis.figures.style import BLUE, GREEN, GREY, ORANGE, Drawing
from lyot_ray.analysis.groups import Group
from lyot_ray.analysis.levels import CEILING, CHANCE, one_arm_level
from lyot_ray.records import LENS, EpochRecord

COLUMNS = 4
TITLE_LETTERS = 30
LENS_LINES = {
    "frontier": (GREY, "the whole frontier"),
    "strongest": (BLUE, "its likeliest node"),
    "weakest": (ORANGE, "its least likely node"),
}


@dataclass(frozen=True)
class Panel:
    """A config, and the epochs of each of its finished runs."""

    group: Group
    histories: Sequence[Sequence[EpochRecord]]


def learning_curves(panels: Sequence[Panel]) -> Drawing:
    def draw(axes: Axes, panel: Panel) -> None:
        axes.axhline(CHANCE, color=GREY, linestyle=":", linewidth=0.8)
        axes.axhline(CEILING, color=GREY, linestyle="--", linewidth=0.8)
        if level := one_arm_level(panel.group):
            axes.axhline(level, color=ORANGE, linestyle=":", linewidth=0.8)
        for history in panel.histories:
            steps, stages = np.array([(r.step, r.stage) for r in history]).T
            accuracy = np.array([r.scores["eval/acc"].value for r in history])
            changed = np.append(np.diff(stages) != 0, False)
            axes.plot(steps, accuracy, color=BLUE, linewidth=1, alpha=0.7)
            axes.plot(steps[changed], accuracy[changed], "^", color=GREEN, markersize=3)
            axes.plot(steps[-1], accuracy[-1], "o", color=BLUE, markersize=2.5)
        axes.set_ylim(-0.04, 1.04)

    figure = panel_grid(panels, draw, "step", "validation accuracy", share_x=True)
    legend_above(
        figure,
        Line2D([], [], color=BLUE, label="a seed"),
        Line2D([], [], color=GREEN, marker="^", linestyle="", markersize=4, label="stage change"),
        Line2D([], [], color=GREY, linestyle=":", label="chance"),
        Line2D([], [], color=ORANGE, linestyle=":", label="following one branch"),
        Line2D([], [], color=GREY, linestyle="--", label="ceiling"),
    )
    caption = "Accuracy on the full task, on the validation graphs. A dot marks a run's end."
    return Drawing("curves", "Each seed's learning curve", figure, caption, _warnings(panels))


def stage_maps(panels: Sequence[Panel]) -> Drawing:
    def draw(axes: Axes, panel: Panel) -> None:
        longest = max(panel.histories, key=len)
        names = [name for name in longest[0].scores if re.fullmatch(r"stage\d+/coverage", name)]
        values = [
            [
                [h[min(epoch, len(h) - 1)].scores[name].value for epoch in range(len(longest))]
                for name in [*names, "eval/acc"]
            ]
            for h in panel.histories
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
        for history in panel.histories:
            stages = [min(record.stage, len(names)) for record in history]
            edges = [0, *(record.step for record in history)]
            axes.stairs(stages, edges, baseline=None, color=ORANGE, linewidth=1, alpha=0.8)
        axes.set_facecolor("0.88")
        axes.set_xlim(0, last_step)
        axes.set_yticks(range(len(names) + 1), [*map(str, range(len(names))), "answer"])

    last_step = max(history[-1].step for panel in panels for history in panel.histories)
    figure = panel_grid(panels, draw, "step", "stage", share_x=True, share_y=False)
    label = "coverage\n(top row: accuracy)"
    slimness = 8 * figure.get_figheight() - 6  # so that the bar is as wide with any number of rows
    figure.colorbar(figure.axes[0].images[0], ax=figure.axes, label=label, aspect=slimness)
    entries = [Line2D([], [], color=ORANGE, label="the stage that a seed is training")]
    if any(max(h[-1].step for h in panel.histories) < last_step for panel in panels):
        entries.append(Line2D([], [], color="0.88", linewidth=6, label="all seeds have ended"))
    legend_above(figure, *entries)
    caption = (
        "The share of validation graphs whose whole ring the model holds, as a mean over seeds. "
        "A run that has ended keeps its last value."
    )
    return Drawing("stages", "Stages by step", figure, caption, _warnings(panels))


def frontier(panels: Sequence[Panel]) -> Drawing:
    def draw(axes: Axes, panel: Panel) -> None:
        for history in panel.histories:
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

    figure = panel_grid(panels, draw, "thought", "probability")
    legend_above(figure, *(Line2D([], [], color=c, label=text) for c, text in LENS_LINES.values()))
    caption = (
        "On the test graphs, at each run's end. A model that holds every branch has its likeliest "
        "and least likely node close together. One that follows one branch has them far apart."
    )
    return Drawing("frontier", "The frontier in each thought", figure, caption, _warnings(panels))


def lens_by_step(panels: Sequence[Panel]) -> Drawing | None:
    lines = LENS_LINES | {"one_arm": (GREEN, "tasks on one branch")}

    def draw(axes: Axes, panel: Panel) -> None:
        for history, (part, (color, _)) in product(panel.histories, lines.items()):
            points = [(r.step, s.value) for r in history if (s := r.scores.get(f"{LENS}{part}"))]
            axes.plot(*zip(*points, strict=True), color=color, linewidth=1, alpha=0.7)
        axes.set_ylim(-0.04, 1.04)

    panels = [p for p in panels if any(f"{LENS}frontier" in h[-1].scores for h in p.histories)]
    if not panels:
        return None
    figure = panel_grid(panels, draw, "step", "probability, or share", share_x=True)
    legend_above(
        figure, *(Line2D([], [], color=color, label=text) for color, text in lines.values())
    )
    caption = (
        "The logit lens on the validation graphs, as a mean over all thoughts, for each seed. "
        "The green line is the share of tasks in which most thoughts follow a single branch."
    )
    return Drawing("lens", "What the thoughts hold, by step", figure, caption, _warnings(panels))


def _warnings(panels: Sequence[Panel]) -> list[str]:
    return list(notes.on_early_stops([panel.group for panel in panels]))


def panel_grid(
    panels: Sequence[Panel],
    draw: Callable[[Axes, Panel], None],
    x_label: str,
    y_label: str,
    share_x: bool = False,
    share_y: bool = True,
) -> Figure:
    columns = min(COLUMNS, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(max(2.2 * columns, 6), 1.6 * rows + 0.8), layout="constrained")
    grid = figure.subplots(rows, columns, sharex=share_x, sharey=share_y, squeeze=False).ravel()
    for axes in grid[len(panels) :]:
        axes.remove()
    for axes, panel in zip(grid, panels, strict=False):
        draw(axes, panel)
        group = panel.group
        solved = f"({group.solved_text}\N{NO-BREAK SPACE}solved)"
        title = f"{group.label} {solved}" if group.settings.get("solved_at", 1) else group.label
        axes.set_title(fill(title, TITLE_LETTERS, break_on_hyphens=False))
        axes.tick_params(labelbottom=True)
    figure.supxlabel(x_label, fontsize=9)
    figure.supylabel(y_label, fontsize=9)
    return figure


def legend_above(figure: Figure, *lines: Artist) -> None:
    letters = sum(len(str(line.get_label())) + 7 for line in lines)  # a sample takes about seven
    columns = len(lines) if letters <= 16 * figure.get_figwidth() else 3
    figure.legend(handles=lines, loc="outside upper center", ncols=columns, frameon=False)
