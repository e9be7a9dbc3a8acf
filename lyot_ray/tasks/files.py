"""Reads tasks from ProsQA's JSON, JSON Lines, Parquet, or text in the model card's notation."""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lyot_ray.errors import InputError
from lyot_ray.tasks.graphs import ABSENT, Bools, Ints, Tasks, distances

MOST_BYTES = 200_000_000
MOST_TASKS = 200_000
MOST_EDGES = 330
"""The most that fit GPT-2's 1,024 positions, with room for thoughts."""
MOST_CELLS = 50_000_000
"""Tasks times the longest task's edges, or times the node ids."""

FIELDS = ("edges", "root", "target", "neg_target")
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
    """`thoughts` is 0 where a task brings none. Only prompts fix the order of their candidates."""

    tasks: Tasks
    thoughts: Ints
    orders_candidates: bool


def read_tasks(path: Path, node_ids: int) -> TaskFile:
    """All of a file's tasks in its own order, or an error that names the first bad record."""
    try:
        is_text, found = _find_records(path)
        records: list[_Record] = []
        for place, value in found:
            if len(records) == MOST_TASKS:
                raise InputError(f"it has more than the limit of {MOST_TASKS:,} tasks")
            try:
                records.append((_from_prompt if is_text else _from_fields)(place, value, node_ids))
            except InputError as error:
                raise InputError(f"{place}: {error}") from None
        return _assemble(records, node_ids, is_text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_prompt(prompt: str, node_ids: int) -> TaskFile:
    """One task, as a line of a text file would give it."""
    return _assemble([_from_prompt("the prompt", prompt.strip(), node_ids)], node_ids, True)


def _find_records(path: Path) -> tuple[bool, Iterator[tuple[str, Any]]]:
    """Goes by content, not by name. Returns whether the records are prompts, and the records."""
    if not path.is_file():
        raise InputError("it is a folder" if path.is_dir() else "there is no such file")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"it is larger than the limit of {MOST_BYTES // 10**6} MB")
    content = path.read_bytes()
    if content.startswith(b"PAR1"):
        return False, _parquet_records(content)
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line}: it is neither Parquet nor UTF-8 text") from None
    if re.match(r"\s*(\[\s*(\{|\]|$)|\{)", text):
        return False, _json_records(text)
    lines = enumerate(re.split(r"\r\n?|\n", text), 1)
    return True, ((f"line {number}", line.strip()) for number, line in lines if line.strip())


def _json_records(text: str) -> Iterator[tuple[str, Any]]:
    """Takes the records one by one, from a list or from JSON Lines, so as to name a broken one."""
    decoder, skip = json.JSONDecoder(), re.compile(r"[\s,\ufeff]*")
    is_list = text.lstrip().startswith("[")
    at, count, line, counted = text.index("[") + 1 if is_list else 0, 0, 1, 0
    while (at := skip.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        line, counted, count = line + text.count("\n", counted, at), at, count + 1
        if is_list and text[at] == "]":
            if text[at + 1 :].strip():
                raise InputError(f"line {line}: there is more text after the list of tasks")
            return
        place = f"record {count} (line {line})"
        try:
            value, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too large or too deeply nested")
            raise InputError(f"{place}: the JSON is truncated or broken ({cause})") from None
        yield place, value
    if is_list:
        raise InputError(f"it is truncated after record {count}: the list never closes")


def _parquet_records(content: bytes) -> Iterator[tuple[str, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        if file.metadata.num_rows > MOST_TASKS:
            raise InputError(f"it has more than the limit of {MOST_TASKS:,} tasks")
        columns = [name for name in file.schema_arrow.names if name in FIELDS]
        rows = (
            row for batch in file.iter_batches(256, columns=columns) for row in batch.to_pylist()
        )
        for number, row in enumerate(rows, 1):
            yield f"record {number}", row
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"the Parquet file is truncated or damaged ({error})") from None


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
        raise InputError(f"expected a prompt like `{form}`, as the file doesn't start as JSON")
    edges = _edges([pair.split() for pair in parts["edges"].split("|")], node_ids)
    first, second = (_node(c, "a candidate", node_ids) for c in parts["candidates"].split())
    target = _node(parts["answer"], "the answer", node_ids) if parts["answer"] else ABSENT
    if target not in (first, second, ABSENT):
        raise InputError(f"the answer {target} is neither candidate")
    thoughts = parts["thoughts"].count("<L>") + parts["thoughts"].count("<|latent|>")
    root = _node(parts["root"], "the root", node_ids)
    return _Record(place, edges, root, (first, second), target, thoughts)


def _assemble(records: list[_Record], node_ids: int, orders_candidates: bool) -> TaskFile:
    if not records:
        raise InputError("it holds no tasks")
    longest = max(len(record.edges) for record in records)
    if len(records) * max(longest, node_ids) > MOST_CELLS:
        raise InputError(f"its tasks times their edges or ids pass the limit of {MOST_CELLS:,}")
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
    for index in np.flatnonzero(np.any(list(faults.values()), axis=0))[:1]:
        fault = next(message for message, applies in faults.items() if applies[index])
        details = {"target": target[index], "distractor": distractor[index]}
        raise InputError(f"{records[index].place}: {fault.format(**details)}")

    tasks = Tasks.from_edges(edges, root, target, distractor, node_ids)
    if not orders_candidates:  # always showing the target first would give the answer away
        first = (pair[:, 0] < pair[:, 1]) == (tasks.fingerprints() >> np.uint64(63)).astype(bool)
    return TaskFile(replace(tasks, target_first=first), thoughts, orders_candidates)
