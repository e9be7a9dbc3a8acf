"""What a set of tasks holds, and how far a model could get on it without any search."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np

from lyot_ray.tasks.examples import NeedsAGraphError
from lyot_ray.tasks.files import TaskFile
from lyot_ray.tasks.shortcuts import shortcut_wins


def audit(splits: Mapping[str, Iterable[TaskFile]]) -> dict[str, Any]:
    """Each split comes in parts, of which only a few numbers a task are kept."""
    each_depth, wins, graphs, orders_candidates = [], Counter[str](), {}, True
    for name, parts in splits.items():
        fingerprints = []
        for part in parts:
            each_depth.append(part.tasks.depth)
            fingerprints.append(part.tasks.fingerprints())
            with suppress(NeedsAGraphError):
                wins.update({k: won.sum() for k, won in shortcut_wins(part.tasks.graphs).items()})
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
