"""What a set of tasks holds, and how far a model could get on it without any search."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from lyot_ray.errors import InputError
from lyot_ray.tasks.examples import Ints, NeedsAGraphError
from lyot_ray.tasks.file_formats import field_name
from lyot_ray.tasks.files import TaskFile
from lyot_ray.tasks.shortcuts import shortcut_wins
from lyot_ray.tasks.text_files import TextFile, raw_records
from lyot_ray.tasks.tokens import question_ids_of


def audit(splits: Mapping[str, Iterable[TaskFile]]) -> dict[str, Any]:
    """The splits' depths, overlap and shortcuts.

    Each split comes in parts, of which only a few numbers a task are kept.
    """
    each_depth, wins, graphs, orders_candidates = [], Counter[str](), {}, True
    for name, parts in splits.items():
        fingerprints = []
        for part in parts:
            each_depth.append(part.tasks.depth)
            fingerprints.append(part.tasks.question_ids())
            with suppress(NeedsAGraphError):
                wins.update({k: won.sum() for k, won in shortcut_wins(part.tasks.graphs).items()})
            orders_candidates &= part.orders_candidates
        graphs[name] = np.concatenate(fingerprints)
    depths = np.concatenate(each_depth)
    shortcuts = {rule: float(won / len(depths)) for rule, won in wins.items()}
    if not orders_candidates:
        del shortcuts["first_candidate"]
    return _summary(depths, graphs, shortcuts)


def audit_texts(files: Mapping[str, TextFile]) -> dict[str, Any]:
    tables = {name: file.records for name, file in files.items()}
    depths = [pc.list_value_length(table["steps"]).to_numpy() for table in tables.values()]
    questions = {name: question_ids_of(table) for name, table in tables.items()}
    return _summary(np.concatenate(depths), questions, {})


def holds_text(path: Path) -> bool:
    """Whether a file holds text, by its first record.

    A record that has a question and `edges` too, as in ProsQA, is a graph.
    """
    with suppress(InputError):  # reading it will say so
        for _, first in raw_records(path):
            if isinstance(first, str):
                return "||" in first or first.endswith(("?", "."))
            names = set(map(field_name, first)) if isinstance(first, dict) else {"edges"}
            is_a_graphs_prompt = "prompt" in names and "[Q]" in str(first)
            return not names & {"edges", "neg_target"} and not is_a_graphs_prompt
    return False


def _summary(
    depths: Ints, graphs: Mapping[str, NDArray[np.uint64]], shortcuts: dict[str, float]
) -> dict[str, Any]:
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
