"""Tasks that come from the user's files, and the family of graphs that does."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import sha256
from itertools import combinations
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import field_validator

from lyot_ray import hub
from lyot_ray.errors import InputError, warn
from lyot_ray.fingerprint import file_fingerprint, short_hash
from lyot_ray.tasks.examples import Bools, Examples, Ints
from lyot_ray.tasks.families import Family, Size
from lyot_ray.tasks.files import read_tasks
from lyot_ray.tasks.graphs import Graphs
from lyot_ray.tasks.splits import LeftOut, Sampler, Split
from lyot_ray.tasks.task import Task
from lyot_ray.tasks.vocabulary import Vocabulary

MOST_NODE_IDS = 250


def absolute(path: Any) -> Any:
    """A user's path or address, as the absolute path of a file on this machine."""
    if not isinstance(path, str | Path):
        return path
    if not (file := hub.local_path(path)).is_file():
        raise InputError(f"there is no file {path}")
    return str(file.absolute())


class FromFiles(Task):
    """A task that is read from files.

    Without a `validation` or a `test` file, that split is cut from `train` by hash.
    """

    paths: ClassVar[tuple[str, ...]] = ("train", "validation", "test")
    train: str
    validation: str | None = None
    test: str | None = None

    @abstractmethod
    def digest(self, path: str) -> str:
        """A hash of a file's tasks, and not of its bytes, so it holds however the file is saved."""

    @abstractmethod
    def split_files(self, vocabulary: Vocabulary) -> "Splits": ...

    def splits(self, vocabulary: Vocabulary) -> dict[Split, Examples]:
        return self.split_files(vocabulary).examples

    def left_out(self, vocabulary: Vocabulary) -> Mapping[tuple[Split, LeftOut], int]:
        return self.split_files(vocabulary).left_out

    def examples_hash(self) -> str:
        return ""  # its `source` has the files' hashes

    @field_validator(*paths, mode="before")
    @classmethod
    def _absolute(cls, path: Any) -> Any:
        return absolute(path)

    def source(self) -> str:
        hashes = (self.digest(path) if path else "" for path in self.by_split())
        return "+".join(filter(None, [f"tasks:{'-'.join(hashes)}", super().source()]))

    def sampler_for(self, vocabulary: Vocabulary, pool: int) -> Any:
        return FileSampler(self, vocabulary, super().sampler_for(vocabulary, pool))

    def by_split(self) -> tuple[str | None, ...]:
        return self.validation, self.test, self.train


@dataclass(frozen=True)
class FileSampler(Sampler):
    """A split is all that its file holds, whatever count is asked for."""

    task: FromFiles
    vocabulary: Vocabulary
    of_its_kind: Sampler

    def distinct(self, split: Split, count: int, rng: np.random.Generator) -> Examples:
        return self.task.splits(self.vocabulary)[split]

    def fresh(self, count: int, rng: np.random.Generator) -> Examples:
        raise TypeError("tasks from files aren't drawn")

    def renamed(self, tasks: Examples, rng: np.random.Generator) -> Examples:
        return self.of_its_kind.renamed(tasks, rng)

    def is_for_training(self, tasks: Examples) -> Bools:
        held_out = (self.task.splits(self.vocabulary)[s] for s in (Split.VALIDATION, Split.TEST))
        return ~np.isin(tasks.fingerprints(), np.concatenate([t.fingerprints() for t in held_out]))


@dataclass
class Splits:
    """A task's three splits, and how many questions were taken out of the held-out ones."""

    examples: dict[Split, Examples]
    left_out: dict[tuple[Split, LeftOut], int]

    @classmethod
    def of(cls, given: dict[Split, Examples], train: str) -> Self:
        """A split that has no file comes out of the training file. A repeat is scored once."""
        splits = cls(dict(given), {})
        for split in Split:
            if split not in given:
                held = split.holds(rest := splits.examples[Split.TRAIN])
                if held.all() or not held.any():
                    raise InputError(f"{train} is too small to give a {split.name.lower()} split")
                splits.examples |= {split: rest[held], Split.TRAIN: rest[~held]}
        for split in (Split.VALIDATION, Split.TEST):
            repeats = splits.examples[split].repeats()
            warn_of_conflicts(splits.examples[split], repeats, f"the {split.name.lower()} split")
            splits.leave_out(split, repeats, LeftOut.REPEATED)
        return splits

    @cached_property
    def trained_questions(self) -> NDArray[np.uint64]:
        return np.unique(self.examples[Split.TRAIN].question_ids())

    def shared(self, split: Split, other: Split) -> Bools:
        """The rows of a split whose question the other has too."""
        is_training = other is Split.TRAIN
        theirs = self.trained_questions if is_training else self.examples[other].question_ids()
        return np.isin(self.examples[split].question_ids(), theirs)

    def leave_out(self, split: Split, rows: Bools, why: LeftOut) -> None:
        if rows.any():
            self.examples[split] = self.examples[split][~rows]
            self.left_out[split, why] = int(rows.sum())


def warn_of_conflicts(tasks: Examples, repeats: Bools, source: str) -> None:
    if count := int((repeats & ~tasks.repeats(*tasks.answers.T)).sum()):
        warn(
            f"in {source}, {count:,} repeated question(s) have another answer than at first, and "
            "only the first counts. `lyot audit` shows if a field that tells them apart is unread"
        )


class Files(FromFiles, Family):
    """Graphs, in any of the formats that `lyot predict` reads."""

    name: ClassVar[str] = "files"

    def digest(self, path: str) -> str:
        return _summary(path).digest

    def size(self) -> Size:
        sizes = (_summary(path).size for path in self.by_split() if path)
        return Size(*map(max, zip(*sizes, strict=True)))

    def components(self, count: int, rng: np.random.Generator) -> Ints:
        raise TypeError("tasks from files aren't drawn")

    def sample(self) -> Graphs:
        return self.splits(Vocabulary(self.size().nodes))[Split.TRAIN].graphs

    def split_files(self, vocabulary: Vocabulary) -> Splits:
        return _splits(self.by_split(), self.source(), vocabulary.node_ids)


class _Summary(NamedTuple):
    size: Size
    digest: str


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
def _splits(paths: tuple[str | None, ...], source: str, node_ids: int) -> Splits:
    given = {s: read_tasks(Path(path), node_ids).tasks for s in Split if (path := paths[s])}
    splits = Splits.of(given, str(paths[Split.TRAIN]))
    for split, other in combinations(Split, 2):
        if shared := int(splits.shared(split, other).sum()):
            raise InputError(
                f"{shared} {split.name.lower()} task(s) have a graph that is also in the "
                f"{other.name.lower()} split; `lyot audit` shows the overlap of files"
            )
    return splits
