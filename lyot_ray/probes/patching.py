"""Does the answer rest on each thought, branch by branch?

A task's donor is the same graph, but for one branch of the root that has changed places with its
twin's. One thought of the donor replaces the task's own, and the model goes on from there.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from lyot_ray.analysis.statistics import interval_across_tasks
from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.probes import answers
from lyot_ray.tasks.graphs import ABSENT, Bools, Tasks, distances
from lyot_ray.tasks.shortcuts import has_no_twins


def obstacle(model: TrainedModel, tasks: Tasks) -> str | None:
    """Why these tasks can't be patched, if they can't."""
    if why := model.why_no_patch():
        return why
    if not answers.usual_thoughts(model, tasks).any():
        return "the model has no thoughts"
    if has_no_twins(tasks):
        return "it takes generated graphs with a twin, whose branches can change places"
    return None


def patching_table(model: TrainedModel, tasks: Tasks) -> list[dict[str, Any]]:
    """A row for each thought and branch, over the tasks that have both."""
    if obstacle(model, tasks):
        return []
    thoughts, rows = answers.usual_thoughts(model, tasks), []
    unpatched = answers.top_tokens(model, tasks, thoughts) == tasks.distractor
    for branch, children in branches(tasks).items():
        _, donated = answers.states_and_thoughts(model, exchanged(tasks, children), thoughts)
        for number in range(1, int(thoughts.max()) + 1):
            if (has := children.any(axis=1) & (thoughts >= number)).any():
                patch = {number: donated[np.flatnonzero(has), number - 1]}
                top = answers.top_tokens(model, tasks[has], thoughts[has], patch)
                flipped, count = float((top == tasks.distractor[has]).mean()), int(has.sum())
                low, high = interval_across_tasks(flipped, count)
                shares = {"flipped": flipped, "low": low, "high": high}
                base = {"unpatched": float(unpatched[has].mean()), "n": count}
                rows.append({"thought": number, "branch": branch, **shares, **base})
    return sorted(rows, key=lambda row: row["thought"])


def branches(tasks: Tasks) -> dict[str, Bools]:
    """[task, node id]: the root's children that lead to the target, and the others."""
    leads_there = distances(tasks.edges[..., ::-1], tasks.target, tasks.distance.shape[1]) >= 0
    is_child = tasks.distance == 1
    return {"target": is_child & leads_there, "other": is_child & ~leads_there}


def exchanged(tasks: Tasks, children: Bools) -> Tasks:
    """The root leads to those children's twins, and its twin to them. Only the edges change."""
    rows, (start, end) = np.arange(len(tasks))[:, None], np.moveaxis(tasks.edges, 2, 0)
    partner, (task, child) = np.full_like(tasks.twin, ABSENT), np.nonzero(children)
    partner[task, child], partner[task, tasks.twin[task, child]] = tasks.twin[task, child], child
    root = tasks.root[:, None]
    moves = ((start == root) | (start == tasks.twin[rows, root])) & (partner[rows, end] != ABSENT)
    return replace(tasks, edges=np.stack([start, np.where(moves, partner[rows, end], end)], axis=2))
