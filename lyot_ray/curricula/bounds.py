"""Chance and ceiling of each metric, worked out from the tasks alone."""

from dataclasses import astuple, dataclass

import numpy as np

from lyot_ray.curricula.curriculum import Curriculum, Layout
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


def stage_bounds(
    tasks: Tasks, stage: int, curriculum: Curriculum, layout: Layout, all_rows: bool = False
) -> dict[str, Bounds]:
    """The bounds of the gate metrics at a stage before the last.

    With `all_rows`, tasks that already answer at this stage count too, by their answer.
    """
    is_deeper = layout.final_stages(tasks) > stage
    answering = 1 - _share(is_deeper) if all_rows else 0.0
    searching = _search_bounds(tasks[is_deeper], stage, curriculum)
    return {metric: bounds.mixed_with(ANSWER, answering) for metric, bounds in searching.items()}


def _search_bounds(tasks: Tasks, stage: int, curriculum: Curriculum) -> dict[str, Bounds]:
    nodes, in_ring = tasks.nodes.sum(axis=1), curriculum.gate_nodes(tasks, stage + 1)
    ring = in_ring.sum(axis=1)
    if curriculum.shows_label:  # it asks for the one member that it shows
        return {"acc": ANSWER, "set_acc": ANSWER, "coverage": Bounds(0.0, _share(ring == 1))}
    allowed = np.asarray(curriculum.valid_nodes(tasks, stage + 1))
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
