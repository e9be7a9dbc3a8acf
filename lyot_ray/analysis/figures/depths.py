"""Accuracy against the depth of the task, with a line for each number of thoughts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import cycle
from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from lyot_ray.analysis.evaluations import Evaluation, warnings_on
from lyot_ray.analysis.figures.panels import legend_above, panel_grid
from lyot_ray.analysis.figures.style import COLORS, GREY, MARKERS, Drawing, accuracy_axis
from lyot_ray.analysis.groups import Group

TRAINED = "0.92"
MEANS = "A line is the mean over seeds, in a band from the lowest to the highest."


def depth_figures(evaluations: Sequence[Evaluation]) -> Iterator[Drawing]:
    """The figures for each set of tasks that has several depths."""
    sets = dict.fromkeys(each.tasks for each in evaluations if each.depth)
    for number, tasks in enumerate(sets, 1):
        own = [each for each in evaluations if each.depth and each.tasks == tasks]
        suffix = f"-{number}" if number > 1 else ""
        warnings = list(warnings_on(own))
        figure = _by_depth(own, "accuracy", lambda each: each.by_seed)
        for axes in figure.axes:
            # The panels share one label.
            accuracy_axis(
                axes, "", (e.chance for e in evaluations if e.tasks == tasks and not e.depth)
            )
        caption = f"On {tasks}. {MEANS} The dotted line is chance."
        yield Drawing(f"depth{suffix}", "Accuracy by depth", figure, caption, warnings)
        if halted := [each for each in own if each.halt]:
            figure = _by_depth(halted, "thoughts used", lambda each: each.thoughts_used)
            for axes in figure.axes:
                depths = sorted({each.depth or 0 for each in halted})
                axes.plot(depths, depths, color=GREY, linestyle=":", linewidth=0.8)
            caption = f"On {tasks}. {MEANS} The dotted line is one thought for each hop."
            yield Drawing(f"halting{suffix}", "Thoughts used by depth", figure, caption, warnings)


def _by_depth(
    evaluations: Sequence[Evaluation],
    label: str,
    by_seed: Callable[[Evaluation], Mapping[int, float]],
) -> Figure:
    styles = zip(cycle(COLORS), cycle(MARKERS), strict=False)
    lines = dict(zip(dict.fromkeys(each.budget for each in evaluations), styles, strict=False))

    def draw(axes: Axes, group: Group) -> None:
        own = [each for each in evaluations if each.group is group]
        if trained := [each.depth or 0 for each in own if each.is_depth_trained]:
            axes.axvspan(min(trained) - 0.4, max(trained) + 0.4, color=TRAINED, zorder=0)
        for budget, (color, marker) in lines.items():
            points = {e.depth or 0: by_seed(e).values() for e in own if e.budget == budget}
            low, mean, high = ([f(each) for each in points.values()] for f in (min, fmean, max))
            axes.fill_between(list(points), low, high, color=color, alpha=0.15, linewidth=0)
            axes.plot(list(points), mean, color=color, marker=marker, markersize=3, linewidth=1)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))

    groups = {each.group.label: each.group for each in evaluations}
    figure = panel_grid(list(groups.values()), draw, "depth", label, share_x=True)
    samples = (
        Line2D([], [], color=color, marker=marker, markersize=3, label=budget or "usual thoughts")
        for budget, (color, marker) in lines.items()
    )
    legend_above(figure, *samples, Patch(color=TRAINED, label="trained depths"))
    return figure
