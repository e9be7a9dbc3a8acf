"""A family whose tasks come from the user's files."""

from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from os.path import expanduser
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import field_validator

from lyot_ray.errors import InputError
from lyot_ray.fingerprint import file_fingerprint, short_hash
from lyot_ray.tasks.examples import Bools, Examples, Ints
from lyot_ray.tasks.families import Family, Size
from lyot_ray.tasks.files import read_tasks
from lyot_ray.tasks.graph_sampler import GraphSampler
from lyot_ray.tasks.graphs import Graphs
from lyot_ray.tasks.splits import Split
from lyot_ray.tasks.vocabulary import Vocabulary

MOST_NODE_IDS = 250


class Files(Family):
    """Without a `validation` or a `test` file, that split is cut from `train` by graph hash."""

    name: ClassVar[str] = "files"
    paths: ClassVar[tuple[str, ...]] = ("train", "validation", "test")
    train: str
    validation: str | None = None
    test: str | None = None

    @field_validator(*paths, mode="before")
    @classmethod
    def _absolute(cls, path: Any) -> Any:
        if not isinstance(path, str | Path):
            return path
        if not (file := Path(expanduser(path))).is_file():
            raise InputError(f"there is no file {path}")
        return str(file.absolute())

    def source(self) -> str:
        hashes = (_summary(path).digest if path else "" for path in self.by_split())
        return "+".join(filter(None, [f"tasks:{'-'.join(hashes)}", super().source()]))

    def size(self) -> Size:
        sizes = (_summary(path).size for path in self.by_split() if path)
        return Size(*map(max, zip(*sizes, strict=True)))

    def components(self, count: int, rng: np.random.Generator) -> Ints:
        raise TypeError("tasks from files aren't drawn")

    def sample(self) -> Graphs:
        return self.splits(self.size().nodes)[Split.TRAIN]

    def sampler_for(self, vocabulary: Vocabulary, pool: int) -> "FileSampler":
        return FileSampler(self, super().sampler_for(vocabulary, pool).node_ids, pool)

    def splits(self, node_ids: int) -> dict[Split, Graphs]:
        return _splits(self.by_split(), self.source(), node_ids)

    def by_split(self) -> tuple[str | None, ...]:
        return self.validation, self.test, self.train


class _Summary(NamedTuple):
    size: Size
    digest: str
    """Of the tasks, and not of the bytes, so that it holds however the file is saved."""


def _summary(path: str) -> _Summary:
    return _summary_of(path, file_fingerprint(Path(path)))


@cache
def _summary_of(path: str, _content: str) -> _Summary:
    tasks = read_tasks(Path(path), MOST_NODE_IDS).tasks.graphs
    nodes = 1 + int(max(tasks.edges.max(), tasks.distractor.max()))
    parts = tasks.edges, tasks.root, tasks.candidates, tasks.target
    digest = short_hash([sha256(part.astype("u1").tobytes()).hexdigest() for part in parts])
    return _Summary(Size(nodes, tasks.edges.shape[1], int(tasks.depth.max())), digest)


@cache
def _splits(paths: tuple[str | None, ...], source: str, node_ids: int) -> dict[Split, Graphs]:
    splits = {s: read_tasks(Path(path), node_ids).tasks.graphs for s in Split if (path := paths[s])}
    for split in (Split.VALIDATION, Split.TEST):
        if split not in splits:
            held = split.holds(splits[Split.TRAIN])
            splits[split], splits[Split.TRAIN] = (
                splits[Split.TRAIN][held],
                splits[Split.TRAIN][~held],
            )
    for split, tasks in splits.items():
        if not len(tasks):
            raise InputError(f"{paths[-1]} is too small to give a {split.name.lower()} split")
        for other in (other for other in splits if other > split):
            if shared := int(np.isin(tasks.fingerprints(), splits[other].fingerprints()).sum()):
                raise InputError(
                    f"{shared} {split.name.lower()} task(s) have a graph that is also in the "
                    f"{other.name.lower()} split; `lyot audit` shows the overlap of files"
                )
    return splits


@dataclass(frozen=True)
class FileSampler(GraphSampler):
    """A split is all that its file holds, whatever count is asked for."""

    family: Files

    def distinct(self, split: Split, count: int, rng: np.random.Generator) -> Graphs:
        return self.family.splits(self.node_ids)[split]

    def is_for_training(self, tasks: Examples) -> Bools:
        held_out = (self.family.splits(self.node_ids)[s] for s in (Split.VALIDATION, Split.TEST))
        return ~np.isin(tasks.fingerprints(), np.concatenate([t.fingerprints() for t in held_out]))
