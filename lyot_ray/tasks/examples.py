"""Examples as whole arrays, one a row: all that training and scoring know of any task."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lyot_ray.errors import InputError
from lyot_ray.tasks.vocabulary import ABSENT as ABSENT
from lyot_ray.tasks.vocabulary import Vocabulary

if TYPE_CHECKING:
    from lyot_ray.tasks.graphs import Graphs

Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]


class NeedsAGraphError(InputError):
    pass


class MaxLengths(NamedTuple):
    """The most that any of some examples has. `hops` counts the words of all its steps."""

    steps: int
    hops: int
    step_words: int
    prompt: int
    answer: int

    def widened(self, other: "MaxLengths | None") -> "MaxLengths":
        return MaxLengths(*map(max, self, other or self))


class Written(NamedTuple):
    """The words of a row's steps, written out: [row, hop], and `ABSENT` past the last."""

    words: Ints
    step: Ints
    valid: Bools  # [row, hop, token]: what could stand there, after the words before it


@dataclass(frozen=True)
class Examples(ABC):
    """A hop is one word of a step, and hops count from 1. On a graph, each step is one hop."""

    is_ragged: ClassVar[bool] = False
    """Whether rows differ so much in length that they can't share their padding."""

    if TYPE_CHECKING:

        @property
        def vocabulary(self) -> Vocabulary: ...
        @property
        def depth(self) -> Ints: ...  # how many steps
        @property
        def hops(self) -> Ints: ...
        @property
        def answers(self) -> Ints: ...  # [row, token], as the model must write them

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, rows: slice | Ints | Bools) -> Self:
        arrays = ((field.name, getattr(self, field.name)) for field in fields(self))
        return replace(self, **{k: v[rows] for k, v in arrays if isinstance(v, np.ndarray)})

    @abstractmethod
    def prompts(self) -> tuple[Ints, Ints]:
        """[row, token], padded on the left, and how many of each row's tokens are padding."""

    @abstractmethod
    def frontier(self, hops: int) -> Bools:
        """[row, word]: all the words that are right at that hop."""

    @abstractmethod
    def on_the_way(self, hops: int) -> Bools:
        """[row, word]: the right words at that hop that lead to the answer."""

    @abstractmethod
    def chain(self, length: int, rng: np.random.Generator) -> Written:
        """One way to the answer, padded to that many hops."""

    @abstractmethod
    def fingerprints(self) -> NDArray[np.uint64]:
        """A hash for each row, which is the same for rows that must fall in one split."""

    @abstractmethod
    def is_stray(self, written: Ints) -> Bools:
        """Whether what a model wrote is no answer at all, right or wrong."""

    @abstractmethod
    def table(self) -> dict[str, Sequence[Any]]:
        """Columns for people, which include `prompt` and `answer` as text."""

    @abstractmethod
    def donors(self) -> dict[str, tuple[Self, Bools]]:
        """Examples whose thoughts could replace each row's own, with the rows that have one."""

    def question_ids(self) -> NDArray[np.uint64]:
        """A hash for each row. A model that trained on a row has seen all with the same hash."""
        return self.fingerprints()

    def repeats(self, *also: Ints) -> Bools:
        """The rows that ask what an earlier row asks, and have the same values in `also`."""
        keys = np.stack([self.question_ids().view(np.int64), *also], axis=1)
        is_repeat = np.ones(len(self), bool)
        is_repeat[np.unique(keys, axis=0, return_index=True)[1]] = False
        return is_repeat

    def flaws(self, written: Ints) -> dict[str, Bools]:
        """The ways in which what a model wrote is no answer, each by the name of its metric."""
        return {"no_candidate": self.is_stray(written)}

    def votes(self, written: Ints) -> list[Hashable | None]:
        """A key for each row that equal answers share, or None where it wrote no answer."""
        pairs = zip(written.tolist(), self.is_stray(written), strict=True)
        return [None if is_stray else self.vocabulary.text(row) for row, is_stray in pairs]

    @property
    def graphs(self) -> "Graphs":
        raise NeedsAGraphError("it needs a graph task, with a target and its twin")

    @property
    def max_lengths(self) -> MaxLengths:
        step = self.chain(int(self.hops.max()), np.random.default_rng(0)).step
        longest = max(
            (int((step == k).sum(axis=1).max()) for k in range(self.depth.max())), default=0
        )
        sizes = self.prompt_lengths, (self.answers != ABSENT).sum(axis=1)
        return MaxLengths(
            int(self.depth.max()), step.shape[1], longest, *(int(s.max()) for s in sizes)
        )

    @property
    def prompt_lengths(self) -> Ints:
        tokens, padding = self.prompts()
        return np.asarray(tokens.shape[1] - padding)

    @property
    def lengths(self) -> Ints:
        """Each row's tokens, with all the steps and the answer."""
        return np.asarray(self.prompt_lengths + self.hops + (self.answers != ABSENT).sum(axis=1))

    @property
    def text_lengths(self) -> Ints:
        """The tokens that it takes to write all the steps, the answer's mark and the answer."""
        return self.lengths - self.prompt_lengths + 1

    @property
    def chance(self) -> float:
        """What the best guess at the answer scores."""
        return commonest_share(self.answers)

    def guessing(self, allowed: Bools, frontier: Bools) -> tuple[float, float, float]:
        """What a guess scores on `acc` and on `set_acc`, and the most that going forward can."""
        drawn = allowed / allowed.sum(axis=1, keepdims=True)
        return float(drawn.mean(axis=0).max()), float(frontier.mean(axis=0).max()), 1.0

    def is_right(self, written: Ints) -> Bools:
        width = max(written.shape[1], self.answers.shape[1])
        return np.asarray((widened(written, width) == widened(self.answers, width)).all(axis=1))

    def content(self) -> tuple[NDArray[Any], ...]:
        """All that a score on these examples depends on."""
        return self.prompts()[0], self.answers, self.depth, self.hops

    def shapes(self) -> Ints:
        """A key for each row. Rows with the same key have the same ceilings at every stage."""
        counts = (self.frontier(hop).sum(axis=1) for hop in range(1, int(self.hops.max()) + 1))
        return np.stack([self.hops, *counts], axis=1)

    def regions(self, hops: int) -> dict[str, Bools]:
        """[row, word] for each part of the vocabulary that the lens tells apart at that hop."""
        return {"frontier": self.frontier(hops)}

    def reordered(self, rng: np.random.Generator) -> Self:
        """The same examples, with a new order for whatever may be shown in any order."""
        return self

    def trimmed(self) -> Self:
        """The same examples, without the padding that all the prompts have."""
        return self


def widened(rows: NDArray[Any], width: int, filler: Any = ABSENT) -> NDArray[Any]:
    """The array, padded or cut to that size in its second axis."""
    if rows.shape[1] >= width:
        return rows[:, :width].copy()
    more = [(0, 0)] * rows.ndim
    more[1] = 0, width - rows.shape[1]
    return np.pad(rows, more, constant_values=filler)


def commonest_share(rows: Ints) -> float:
    return float(np.unique(rows, axis=0, return_counts=True)[1].max() / len(rows))


def pick(allowed: Bools, rng: np.random.Generator) -> Ints:
    """The index of one allowed entry along the last axis, drawn evenly."""
    counts = allowed.cumsum(axis=-1, dtype=np.int16)
    rank = (rng.random(allowed.shape[:-1]) * counts[..., -1]).astype(np.int16)
    return np.asarray((counts > rank[..., None]).argmax(axis=-1))
