"""Chance and ceiling of each metric, worked out from the tasks alone."""

from dataclasses import astuple, dataclass
from typing import Literal

import numpy as np

from lyot_ray.curricula.curriculum import Curriculum
from lyot_ray.curricula.stages import Layout
from lyot_ray.errors import InputError
from lyot_ray.tasks.graphs import Bools, Tasks


@dataclass(frozen=True)
class Bounds:
    chance: float
    ceiling: float
    forward_ceiling: float = 1.0
    """The most that a model can score if it only searches forward from the root."""

    def mixed_with(self, other: "Bounds", share: float) -> "Bounds":
        pairs = zip(astuple(self), astuple(other), strict=True)
        return Bounds(*(own + share * (theirs - own) for own, theirs in pairs))


ANSWER = Bounds(chance=0.5, ceiling=1.0)


GateRows = Literal["deeper", "all", "lower"]
"""How a stage's scores count the tasks that are too shallow to search there, and answer instead."""


def judged_groups(
    tasks: Tasks, stage: int, curriculum: Curriculum, layout: Layout, rule: GateRows
) -> dict[str, list[Bools]]:
    """For each gate metric, the groups of tasks of which the lowest score is the stage's."""
    searches = layout.final_stages(tasks) > stage
    groups = {"deeper": [searches], "all": [np.ones_like(searches)], "lower": [searches, ~searches]}
    found = dict.fromkeys(("acc", "set_acc", "coverage"), groups[rule])
    if rule == "lower":
        has_choice = searches.copy()
        has_choice[searches] = (
            curriculum.stage_nodes(tasks[searches], stage + 1, for_gate=True).sum(axis=1) > 1
        )
        if has_choice.any():  # a chain has none, and its gate must still test something
            found["set_acc"] = [has_choice, ~searches]
    return {metric: [rows for rows in each if rows.any()] for metric, each in found.items()}


def stage_bounds(
    tasks: Tasks, stage: int, curriculum: Curriculum, layout: Layout, rule: GateRows = "lower"
) -> dict[str, Bounds]:
    """The bounds of the gate metrics at a stage before the last."""
    searches = layout.final_stages(tasks) > stage
    groups = judged_groups(tasks, stage, curriculum, layout, rule)

    def of_group(rows: Bools) -> dict[str, Bounds]:
        if not searches[rows].any():
            return dict.fromkeys(groups, ANSWER)
        answering = 1 - _share(searches[rows])
        searching = _search_bounds(tasks[rows & searches], stage, curriculum)
        return {metric: each.mixed_with(ANSWER, answering) for metric, each in searching.items()}

    # The metrics mostly judge the same groups.
    distinct = {rows.tobytes(): rows for each in groups.values() for rows in each}
    bounds = {key: of_group(rows) for key, rows in distinct.items()}

    def lowest(metric: str) -> Bounds:
        own = [astuple(bounds[rows.tobytes()][metric]) for rows in groups[metric]]
        return Bounds(*np.min(own, axis=0).tolist())

    return {metric: lowest(metric) for metric in groups}


def _search_bounds(tasks: Tasks, stage: int, curriculum: Curriculum) -> dict[str, Bounds]:
    nodes, in_ring = (
        tasks.nodes.sum(axis=1),
        curriculum.stage_nodes(tasks, stage + 1, for_gate=True),
    )
    ring = in_ring.sum(axis=1)
    if curriculum.shows_label:  # it asks for the one member that it shows
        return {"acc": ANSWER, "set_acc": ANSWER, "coverage": Bounds(0.0, _share(ring == 1))}
    allowed = curriculum.stage_nodes(tasks, stage + 1)
    if allowed.shape != tasks.distance.shape or not allowed.any(axis=1).all():
        raise InputError(
            f"valid_nodes of the {curriculum.name} curriculum must return [task, node id] booleans "
            f"with at least one node for each task, and at {stage + 1} hop(s) it doesn't"
        )
    valid = allowed.sum(axis=1)
    # Where only the target is right, copying one of the two candidates scores.
    shown = (valid == 1) & allowed[np.arange(len(tasks)), tasks.target]
    guess = shown / 2 + ~shown / nodes
    forward = shown + ~shown / ring.clip(min=valid)
    # A written step follows from the one before it, which narrows the choice beyond `valid`.
    ceiling = 1.0 if curriculum.decodes_freely else float((1 / valid).mean())
    return {
        "acc": Bounds(float(guess.mean()), ceiling, float(forward.mean())),
        # A perfect model of a curriculum gives no probability to nodes that it isn't taught.
        "set_acc": Bounds(float((ring / nodes).mean()), _share((allowed & in_ring).any(axis=1))),
        "coverage": Bounds(0.0, _share((allowed | ~in_ring).all(axis=1))),
    }


def _share(tasks: Bools | np.bool_) -> float:
    return float(tasks.mean())
