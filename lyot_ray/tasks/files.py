"""Turns a file's records into tasks, and refuses those that aren't."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from os.path import expanduser
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from lyot_ray.errors import InputError
from lyot_ray.tasks.examples import ABSENT, Bools, Examples, Ints
from lyot_ray.tasks.file_formats import FIELDS, find_records
from lyot_ray.tasks.graphs import Graphs, distances

PART = 1000
MOST_EDGES = 330
"""The most edges that fit GPT-2's 1,024 positions, with room for thoughts."""
MOST_CELLS = 50_000_000
"""The limit on tasks times the longest task's edges, or times the node ids."""

PROMPT = re.compile(
    r"(?:<eos>)?(?P<edges>[^\[\]<>]*)\[Q\](?P<candidates>[^\[\]<>]*)\[R\]\s*(?P<root>[^\s\[<]+?)"
    r"(?P<thoughts>(?:\s*<(?:L|\|latent\||\|start-latent\||\|end-latent\|)>)*)"
    r"\s*(?:\[A\]\s*)?(?:(?:->|→)\s*(?P<answer>\S+))?"
)


class _Record(NamedTuple):
    place: str
    edges: list[tuple[int, int]]
    root: int
    candidates: tuple[int, int]
    target: int = ABSENT
    thoughts: int = 0


@dataclass(frozen=True)
class TaskFile:
    """The tasks of a file.

    `thoughts` is 0 where a task brings none. Only prompts fix the order of their candidates.
    """

    tasks: Examples
    thoughts: Ints
    orders_candidates: bool

    @classmethod
    def of(cls, tasks: Examples) -> Self:
        return cls(tasks, np.zeros(len(tasks), np.int64), orders_candidates=True)

    def without(self, rows: Bools) -> Self:
        return replace(self, tasks=self.tasks[~rows], thoughts=self.thoughts[~rows])


def read_tasks(path: Path, node_ids: int) -> TaskFile:
    """All of a file's tasks in its own order, or an error that names the first bad record."""
    parts = list(read_parts(path, node_ids))
    graphs = [part.tasks.graphs for part in parts]
    sizes = np.cumsum([0, *map(len, graphs)])
    edges = np.full((sizes[-1], max(each.edges.shape[1] for each in graphs), 2), ABSENT)
    for start, end, own in zip(sizes, sizes[1:], (each.edges for each in graphs), strict=False):
        edges[start:end, -own.shape[1] :] = own
    tasks = Graphs.join([replace(each, edges=each.edges[:, :0]) for each in graphs])
    thoughts = np.concatenate([part.thoughts for part in parts])
    return TaskFile(replace(tasks, edges=edges), thoughts, parts[0].orders_candidates)


def read_parts(path: Path, node_ids: int) -> Iterator[TaskFile]:
    """A file's tasks a few at a time, so that memory needn't hold all at the longest's size."""
    try:
        are_prompts, found = find_records(Path(expanduser(path)))
        count, widest = 0, node_ids
        while records := [_parsed(*each, are_prompts, node_ids) for each in islice(found, PART)]:
            count, widest = count + len(records), max(widest, *(len(r.edges) for r in records))
            if count * widest > MOST_CELLS:
                raise InputError(
                    f"its tasks times their edges or ids pass the limit of {MOST_CELLS:,}"
                )
            yield _assemble(records, node_ids, are_prompts)
        if not count:
            raise InputError("it holds no tasks")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parsed(place: str, value: Any, is_prompt: bool, node_ids: int) -> _Record:
    try:
        return (_from_prompt if is_prompt else _from_fields)(place, value, node_ids)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def read_prompts(prompts: Sequence[str], node_ids: int) -> TaskFile:
    """The tasks of some prompts, each of which reads as a line of a text file would."""
    places = [f"prompt {n}" if prompts[1:] else "the prompt" for n in range(1, len(prompts) + 1)]
    pairs = zip(places, prompts, strict=True)
    records = [_parsed(place, prompt.strip(), True, node_ids) for place, prompt in pairs]
    return _assemble(records, node_ids, True)


def _node(value: Any, role: str, node_ids: int) -> int:
    if isinstance(value, str) and re.fullmatch(r"\s*[-+]?[0-9]{1,18}(\.0*)?\s*", value):
        value = int(value.partition(".")[0])
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not int:
        raise InputError(f"{role} is {str(value)[:40]!r}, which isn't a node id")
    if not 0 <= value < node_ids:
        raise InputError(f"{role} is {value}, outside the vocabulary's ids 0 to {node_ids - 1}")
    return value


def _edges(pairs: Any, node_ids: int) -> list[tuple[int, int]]:
    if not isinstance(pairs, list) or not pairs:
        raise InputError("edges must be a list of [from, to] pairs, with at least one")
    if len(pairs) > MOST_EDGES:
        raise InputError(f"it has {len(pairs):,} edges, more than the limit of {MOST_EDGES}")
    edges = []
    for number, pair in enumerate(pairs, 1):
        if not isinstance(pair, list) or len(pair) != 2:
            raise InputError(f"edge {number} is {str(pair)[:40]}, and not a pair of ids")
        role = f"an id of edge {number}"
        edges.append((_node(pair[0], role, node_ids), _node(pair[1], role, node_ids)))
    return edges


def _from_fields(place: str, record: Any, node_ids: int) -> _Record:
    if not isinstance(record, dict):
        raise InputError(f"a task is an object with {', '.join(FIELDS)}")
    for name in FIELDS:
        if record.get(name) is None:
            raise InputError(f"the field {name!r} is missing")
    root, target, distractor = (_node(record[name], name, node_ids) for name in FIELDS[1:])
    return _Record(place, _edges(record["edges"], node_ids), root, (target, distractor), target)


def _from_prompt(place: str, line: str, node_ids: int) -> _Record:
    parts = PROMPT.fullmatch(line.lstrip("\ufeff"))
    if parts is None or len(parts["candidates"].split()) != 2:
        form = "<eos> u v | u v [Q] c1 c2 [R] root <L> [A] -> answer"
        others = f"or a file of JSON, JSON Lines, Parquet or CSV with {', '.join(FIELDS)}"
        raise InputError(f"expected a prompt like `{form}`, {others}")
    edges = _edges([pair.split() for pair in parts["edges"].split("|")], node_ids)
    first, second = (_node(c, "a candidate", node_ids) for c in parts["candidates"].split())
    target = _node(parts["answer"], "the answer", node_ids) if parts["answer"] else ABSENT
    if target not in (first, second, ABSENT):
        raise InputError(f"the answer {target} is neither candidate")
    thoughts = parts["thoughts"].count("<L>") + parts["thoughts"].count("<|latent|>")
    root = _node(parts["root"], "the root", node_ids)
    return _Record(place, edges, root, (first, second), target, thoughts)


def _assemble(records: list[_Record], node_ids: int, orders_candidates: bool) -> TaskFile:
    longest = max(len(record.edges) for record in records)
    edges = np.full((len(records), longest, 2), ABSENT)
    for row, record in zip(edges, records, strict=True):
        row[-len(record.edges) :] = record.edges
    root, pair, stated, thoughts = (
        np.array([getattr(record, name) for record in records])
        for name in ("root", "candidates", "target", "thoughts")
    )
    reached = np.take_along_axis(distances(edges, root, node_ids), pair, axis=1) >= 0
    first = np.where(stated == ABSENT, reached[:, 0], stated == pair[:, 0])
    target, distractor = np.where(first[:, None], pair, pair[:, ::-1]).T
    reached = np.where(first[:, None], reached, reached[:, ::-1])
    faults: dict[str, Bools] = {
        "the target {target} is the root itself": target == root,
        "neither candidate is reachable from the root": ~reached.any(axis=1) & (stated == ABSENT),
        "the target {target} is unreachable from the root": ~reached[:, 0],
        "the distractor {distractor} is reachable from the root": reached[:, 1],
    }
    is_faulty = np.any(list(faults.values()), axis=0)
    if is_faulty.any():
        index = int(is_faulty.argmax())
        fault = next(message for message, applies in faults.items() if applies[index])
        details = {"target": target[index], "distractor": distractor[index]}
        raise InputError(f"{records[index].place}: {fault.format(**details)}")

    tasks = Graphs.from_edges(edges, root, target, distractor, node_ids)
    if not orders_candidates:  # always showing the target first would give the answer away
        first = (pair[:, 0] < pair[:, 1]) == (tasks.fingerprints() >> np.uint64(63)).astype(bool)
    return TaskFile(replace(tasks, target_first=first), thoughts, orders_candidates)
