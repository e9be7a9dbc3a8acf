"""Chance and ceiling of each metric, worked out from the tasks alone."""

from dataclasses import dataclass

from lyot_ray.curricula.curriculum import Curriculum, Layout
from lyot_ray.tasks.graphs import Tasks


@dataclass(frozen=True)
class Bounds:
    chance: float
    ceiling: float
    forward_ceiling: float = 1.0
    """The most that a model can score if it only searches forward from the root."""


ANSWER = Bounds(chance=0.5, ceiling=1.0)


def stage_bounds(
    tasks: Tasks, stage: int, curriculum: Curriculum, layout: Layout
) -> dict[str, Bounds]:
    """The bounds of the gate metrics at a stage before the last."""
    tasks = tasks[layout.final_stages(tasks) > stage]
    nodes = tasks.nodes.sum(axis=1)
    ring = (tasks.distance == stage + 1).sum(axis=1)
    valid = curriculum.valid_nodes(tasks, stage + 1).sum(axis=1)
    # Where only the target is right, copying one of the two candidates scores.
    shown = (tasks.depth == stage + 1) & (valid == 1)
    guess = shown / 2 + ~shown / nodes
    forward = shown + ~shown / ring.clip(min=valid)
    return {
        "acc": Bounds(float(guess.mean()), float((1 / valid).mean()), float(forward.mean())),
        "set_acc": Bounds(float((ring / nodes).mean()), 1.0),
        "coverage": Bounds(0.0, 1.0),
    }
