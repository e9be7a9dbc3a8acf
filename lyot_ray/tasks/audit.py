"""What a set of tasks holds, and how far a model could get on it without any search."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from lyot_ray.tasks.files import TaskFile
from lyot_ray.tasks.graphs import Ints, Tasks


def audit(splits: Mapping[str, Iterable[TaskFile]]) -> dict[str, Any]:
    """Each split comes in parts, of which only a few numbers a task are kept."""
    each_depth, wins, graphs, orders_candidates = [], Counter[str](), {}, True
    for name, parts in splits.items():
        fingerprints = []
        for part in parts:
            each_depth.append(part.tasks.depth)
            fingerprints.append(part.tasks.fingerprints())
            wins.update({rule: won.sum() for rule, won in shortcut_wins(part.tasks).items()})
            orders_candidates &= part.orders_candidates
        graphs[name] = np.concatenate(fingerprints)
    depths = np.concatenate(each_depth)
    shortcuts = {rule: float(won / len(depths)) for rule, won in wins.items()}
    if not orders_candidates:
        del shortcuts["first_candidate"]
    return {
        "tasks": len(depths),
        "depths": {str(hops): int(n) for hops, n in enumerate(np.bincount(depths)) if n},
        "shortcuts": shortcuts,
        "splits": {
            name: {"tasks": len(each), "repeats": len(each) - len(np.unique(each))}
            for name, each in graphs.items()
        },
        "overlap": {
            f"{a} & {b}": len(np.intersect1d(graphs[a], graphs[b]))
            for a, b in combinations(graphs, 2)
        },
    }


def shortcut_wins(tasks: Tasks) -> dict[str, Any]:
    """For each rule of thumb and task: 1 if the rule picks the target, and a half for a tie."""

    def features(node: Ints) -> dict[str, Ints]:
        mentions = tasks.edges == node[:, None, None]
        in_edge = mentions.any(axis=2)
        return {
            "lower_in_degree": -mentions[..., 1].sum(axis=1),
            "lower_out_degree": -mentions[..., 0].sum(axis=1),
            "higher_id": node,
            "earlier_edge": -np.where(
                in_edge.any(axis=1), in_edge.argmax(axis=1), in_edge.shape[1]
            ),
            "first_candidate": (tasks.candidates[:, 0] == node).astype(np.int64),
        }

    right, wrong = features(tasks.target), features(tasks.distractor)
    return {name: (1 + np.sign(right[name] - wrong[name])) / 2 for name in right}
