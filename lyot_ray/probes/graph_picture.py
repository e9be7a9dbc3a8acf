"""One task's graph, thought by thought, with each node shaded by its probability."""

from collections import Counter

import matplotlib.style
import numpy as np
import pandas
from matplotlib.figure import Figure

from lyot_ray.probes.picture import Lens, Picture
from lyot_ray.tasks.examples import ABSENT, Floats
from lyot_ray.tasks.graphs import Graphs

SHADES = "·░▒▓█"
SHADE_FROM = (0.02, 0.15, 0.35, 0.7)


class GraphLens(Lens):
    def frame(self) -> pandas.DataFrame:
        nodes = sorted(grid_places(self.task.graphs))
        return pandas.DataFrame(self.probabilities[:, nodes], self.titles, nodes)

    def text(self) -> str:
        task = self.task.graphs
        return (
            f"root {task.root[0]}, target {task.target[0]}, distractor {task.distractor[0]}.\n"
            "A column is a hop. Probability: · under 0.02, ░ 0.15, ▒ 0.35, ▓ 0.7, █ more.\n\n"
        ) + _text(task, self.probabilities, self.titles)

    def figure(self) -> Figure:
        return _figure(self.task.graphs, self.probabilities, self.titles)


def grid_places(task: Graphs) -> dict[int, tuple[int, int]]:
    """(hops, lane) of each node, so that a branch is a lane. Unreachable nodes lie lowest."""
    edges = [(u, v) for u, v in task.edges[0].tolist() if u != ABSENT]
    ends = {v for _, v in edges}
    starts = [int(task.root[0]), *sorted({u for u, _ in edges} - ends), *(u for u, _ in edges)]
    places: dict[int, tuple[int, int]] = {}
    for start in [*starts, int(task.distractor[0])]:
        top = max((lane + 1 for _, lane in places.values()), default=0)
        ring, hops, used = [] if start in places else [start], 0, Counter[int]()
        while ring:
            for node in ring:
                places[node] = (hops, top + used[hops])
                used[hops] += 1
            reached = (
                v for node in ring for u, v in sorted(edges) if u == node and v not in places
            )
            ring, hops = list(dict.fromkeys(reached)), hops + 1
    return places


def _text(task: Graphs, probabilities: Floats, titles: list[str]) -> str:
    places = grid_places(task)
    columns, lanes = (max(place[axis] for place in places.values()) + 1 for axis in (0, 1))
    panels = []
    for title, shares in zip(titles, probabilities, strict=True):
        cells = [["    "] * columns for _ in range(lanes)]
        for node, (hops, lane) in places.items():
            cells[lane][hops] = f"{node:>3}{SHADES[np.searchsorted(SHADE_FROM, shares[node])]}"
        panels.append([f" {title}".ljust(4 * columns), *map("".join, cells)])
    across = max(1, 82 // (4 * columns + 2))
    bands = (zip(*panels[i : i + across], strict=True) for i in range(0, len(panels), across))
    return "\n\n".join("\n".join("  ".join(parts).rstrip() for parts in band) for band in bands)


@matplotlib.style.context("default")
def _figure(task: Graphs, probabilities: Floats, titles: list[str]) -> Figure:
    places = {node: (hops, -lane) for node, (hops, lane) in grid_places(task).items()}
    nodes, (x, y) = list(places), np.array(list(places.values())).T
    across = 2 if len(probabilities) in (2, 4) else 3
    rows = -(-len(probabilities) // across)
    size = (across * (0.5 * x.max() + 1), rows * (0.9 - 0.45 * y.min()) + 0.4)
    figure = Picture(figsize=size, layout="constrained")
    marks = {int(task.target[0]): "#009E73", int(task.distractor[0]): "#D55E00"}
    for index, title in enumerate(titles):
        axes, shares = figure.add_subplot(rows, across, index + 1), probabilities[index]
        arrow = {"arrowstyle": "->", "color": "0.6", "shrinkA": 10, "shrinkB": 10}
        for u, v in task.edges[0][task.edges[0, :, 0] != ABSENT]:
            axes.annotate("", places[v], places[u], arrowprops=arrow)
        rims = [marks.get(node, "0.5") for node in nodes]
        widths = [2.5 if node in marks else 0.8 for node in nodes]
        dots = axes.scatter(
            x,
            y,
            330,
            shares[nodes],
            cmap="Blues",
            vmin=0,
            vmax=1,
            edgecolors=rims,
            linewidths=widths,
        )
        for node, place in places.items():
            ink = "white" if shares[node] > 0.6 else "black"
            axes.text(*place, str(node), ha="center", va="center", fontsize=8, color=ink)
        axes.set(title=title, xlim=(-0.6, x.max() + 0.6), ylim=(y.min() - 0.6, 0.6))
        axes.set_axis_off()
    figure.colorbar(dots, ax=figure.axes, label="probability", shrink=0.7)
    figure.supxlabel("Green rim: the target. Orange rim: the distractor.", fontsize=9)
    return figure
