"""Chance and ceiling of each metric, worked out from the tasks alone."""

from dataclasses import astuple
from typing import Literal

import numpy as np

from lyot_ray.methods.curriculum import Curriculum
from lyot_ray.methods.method import Method
from lyot_ray.methods.metrics import METRICS, Bounds
from lyot_ray.methods.stages import Layout
from lyot_ray.tasks.examples import Bools, Examples

GateRows = Literal["deeper", "all", "lower"]
"""How a stage's scores count the tasks that are too shallow to search there, and answer instead."""


def judged_groups(
    tasks: Examples, stage: int, curriculum: Curriculum, layout: Layout, rule: GateRows
) -> dict[str, list[Bools]]:
    """Each gate metric's groups of tasks. The stage scores as its lowest group does."""
    searches = layout.final_stages(tasks) > stage
    groups = {"deeper": [searches], "all": [np.ones_like(searches)], "lower": [searches, ~searches]}
    found = dict.fromkeys(METRICS, groups[rule])
    if rule == "lower":
        has_choice = searches.copy()
        has_choice[searches] = (
            curriculum.stage_nodes(tasks[searches], stage + 1, for_gate=True).sum(axis=1) > 1
        )
        if has_choice.any():  # a chain has none, and its gate must still test something
            found["set_acc"] = [has_choice, ~searches]
    return {metric: [rows for rows in each if rows.any()] for metric, each in found.items()}


def all_stage_bounds(
    tasks: Examples, method: Method, layout: Layout, rule: GateRows = "lower"
) -> list[dict[str, Bounds]]:
    """The bounds of each stage before the last that any of the tasks reaches."""
    if not isinstance(method, Curriculum):
        return []
    stages = range(int(layout.final_stages(tasks).max()))
    return [stage_bounds(tasks, stage, method, layout, rule) for stage in stages]


def stage_bounds(
    tasks: Examples, stage: int, curriculum: Curriculum, layout: Layout, rule: GateRows = "lower"
) -> dict[str, Bounds]:
    """The bounds of the gate metrics at a stage before the last."""
    searches = layout.final_stages(tasks) > stage
    groups = judged_groups(tasks, stage, curriculum, layout, rule)
    answer = Bounds(tasks.chance, 1.0)

    def of_group(rows: Bools) -> dict[str, Bounds]:
        if not searches[rows].any():
            return dict.fromkeys(groups, answer)
        answering = 1 - float(searches[rows].mean())
        searching = curriculum.bounds(tasks[rows & searches], stage, layout)
        return {metric: each.mixed_with(answer, answering) for metric, each in searching.items()}

    # The metrics mostly judge the same groups.
    distinct = {rows.tobytes(): rows for each in groups.values() for rows in each}
    bounds = {key: of_group(rows) for key, rows in distinct.items()}

    def lowest(metric: str) -> Bounds:
        own = [astuple(bounds[rows.tobytes()][metric]) for rows in groups[metric]]
        return Bounds(*np.min(own, axis=0).tolist())

    return {metric: lowest(metric) for metric in groups}
