"""A family whose tasks come from the user's files."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from os.path import expanduser
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import field_validator

from lyot_ray.errors import InputError
from lyot_ray.fingerprint import file_fingerprint
from lyot_ray.settings import SOURCE
from lyot_ray.tasks.families import Family, Size
from lyot_ray.tasks.files import read_tasks
from lyot_ray.tasks.graphs import Bools, Ints, Tasks
from lyot_ray.tasks.splits import Sampler, Split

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
        files = [file_fingerprint(Path(path)) if path else "" for path in self._by_split()]
        return "-".join([*files, *filter(None, [super().source()])])  # a subclass has code too

    @staticmethod
    def check_unchanged(recorded: Mapping[str, Any]) -> None:
        """Raises for a file that no longer holds what a run with these settings trained on."""
        hashes = recorded.get(SOURCE, "").split("-")
        for split, was in zip(("validation", "test", "train"), hashes, strict=False):
            file = Path(recorded.get(split) or "")
            if was and not (file.is_file() and file_fingerprint(file) == was):
                raise InputError(
                    f"{file} {'has changed' if file.is_file() else 'has gone'} since the run "
                    "trained on it: restore it, or name the tasks to score with --tasks"
                )

    def size(self) -> Size:
        return _size(self._by_split(), self.source())

    def components(self, count: int, rng: np.random.Generator) -> Ints:
        raise TypeError("tasks from files aren't drawn")

    def least_depth(self) -> int:
        return int(self.splits(MOST_NODE_IDS)[Split.TRAIN].depth.min())

    def splits(self, node_ids: int) -> dict[Split, Tasks]:
        return _splits(self._by_split(), self.source(), node_ids)

    def _by_split(self) -> tuple[str | None, ...]:
        return self.validation, self.test, self.train


@cache
def _size(paths: tuple[str | None, ...], source: str) -> Size:
    parts = [read_tasks(Path(path), MOST_NODE_IDS).tasks for path in paths if path]
    return Size(
        nodes=1 + max(int(max(t.edges.max(), t.distractor.max())) for t in parts),
        edges=max(tasks.edges.shape[1] for tasks in parts),
        depth=max(int(tasks.depth.max()) for tasks in parts),
    )


@cache
def _splits(paths: tuple[str | None, ...], source: str, node_ids: int) -> dict[Split, Tasks]:
    splits = {s: read_tasks(Path(path), node_ids).tasks for s in Split if (path := paths[s])}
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
class FileSampler(Sampler):
    """A split is all that its file holds, whatever count is asked for."""

    family: Files

    def distinct(self, split: Split, count: int, rng: np.random.Generator) -> Tasks:
        return self.family.splits(self.node_ids)[split]

    def is_for_training(self, tasks: Tasks) -> Bools:
        held_out = (self.family.splits(self.node_ids)[s] for s in (Split.VALIDATION, Split.TEST))
        return ~np.isin(tasks.fingerprints(), np.concatenate([t.fingerprints() for t in held_out]))
