"""Examples of text, held in a pretrained model's tokens."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lyot_ray.tasks.answers import answer_value, plain_answer, same_answer
from lyot_ray.tasks.examples import ABSENT, Bools, Examples, Ints, MaxLengths, Written, widened
from lyot_ray.tasks.tokens import RECORDS, Tokens


@dataclass(frozen=True)
class TextExamples(Examples):
    """Some `rows` of a table. Only those that are asked for are ever padded."""

    is_ragged: ClassVar[bool] = True

    rows: Ints
    spelled: pa.Table
    vocabulary: Tokens
    file: str = ""

    @classmethod
    def of(cls, spelled: pa.Table, vocabulary: Tokens, file: str = "") -> Self:
        return cls(np.arange(len(spelled)), spelled, vocabulary, file)

    @cached_property
    def depth(self) -> Ints:
        return self._lengths("steps")

    @cached_property
    def hops(self) -> Ints:
        return self._lengths("words")

    @cached_property
    def answers(self) -> Ints:
        return widened(found := self._padded("ending"), max(found.shape[1], 1))

    @property
    def prompt_lengths(self) -> Ints:
        return self._lengths("prompt")

    @property
    def lengths(self) -> Ints:
        return self.prompt_lengths + self.hops + self._lengths("ending")

    @property
    def max_lengths(self) -> MaxLengths:
        longest = self.spelled["step_words"].to_numpy()[self.rows]
        sizes = self.depth, self.hops, longest, self.prompt_lengths, self._lengths("ending")
        return MaxLengths(*(int(each.max()) for each in sizes))

    def prompts(self) -> tuple[Ints, Ints]:
        tokens = self._padded("prompt", on_the_left=True)
        return np.where(tokens == ABSENT, self.vocabulary.end, tokens), (tokens == ABSENT).sum(1)

    def frontier(self, hops: int) -> Bools:
        """One column, as a hop has one right token."""
        return np.ones((len(self), 1), bool)

    on_the_way = frontier

    def chain(self, length: int, rng: np.random.Generator) -> Written:
        words, step = (widened(self._padded(name), length) for name in ("words", "step"))
        return Written(words, step, self.vocabulary.one_hot(words))

    def fingerprints(self) -> NDArray[np.uint64]:
        return np.asarray(self.spelled["fingerprint"].to_numpy()[self.rows])

    def question_ids(self) -> NDArray[np.uint64]:
        return np.asarray(self.spelled["question_id"].to_numpy()[self.rows])

    @property
    def chance(self) -> float:
        values = Counter(map(answer_value, self._column("answer").to_pylist()))
        return max(values.values()) / len(self)

    def is_right(self, written: Ints) -> Bools:
        tokens, is_right = self.vocabulary, self._counts(written)
        expected = self._column("answer").to_pylist()
        for row in np.flatnonzero(is_right):
            answer = tokens.text(written[row])
            is_as_taught = tokens.normalised(answer) == tokens.normalised(expected[row])
            is_right[row] = is_as_taught or same_answer(answer, expected[row])
        return is_right

    def flaws(self, written: Ints) -> dict[str, Bools]:
        return super().flaws(written) | {"cut": ~self._has_ended(written)}

    def votes(self, written: Ints) -> list[Hashable | None]:
        answers = zip(map(self.vocabulary.text, written), self._counts(written), strict=True)
        return [answer_value(text) if text and counts else None for text, counts in answers]

    def _counts(self, written: Ints) -> Bools:
        """A text that was cut off is wrong, as its answer might have gone on."""
        return self._has_ended(written) | self.vocabulary.last_number

    def _has_ended(self, written: Ints) -> Bools:
        return np.asarray((written == self.vocabulary.end).any(axis=1))

    def is_stray(self, written: Ints) -> Bools:
        if self.vocabulary.last_number:
            return np.array([not self.vocabulary.text(row) for row in written])
        marker = self.vocabulary.spelling.marker
        return np.array([marker not in self.vocabulary.whole_text(row) for row in written])

    def shapes(self) -> Ints:
        return self.depth[:, None]

    def table(self) -> dict[str, Sequence[Any]]:
        questions, steps, answers, places = (
            self._column(name).to_pylist() for name in RECORDS.names[:4]
        )
        found = {"place": [f"{self.file}, {each}" for each in places]} if self.file else {}
        answers = [plain_answer(each) or None for each in answers]
        return found | {"prompt": questions, "steps": steps, "answer": answers}

    def donors(self) -> dict[str, tuple[Self, Bools]]:
        other = np.roll(np.arange(len(self)), 1)
        return {"another prompt": (self[other], other != np.arange(len(self)))}

    def _column(self, name: str) -> Any:
        return self.spelled[name].chunk(0).take(self.rows)

    def _lengths(self, name: str) -> Ints:
        offsets = self.spelled[name].chunk(0).offsets.to_numpy()
        return np.asarray(offsets[self.rows + 1] - offsets[self.rows], np.int64)

    def _padded(self, name: str, *, on_the_left: bool = False) -> Ints:
        is_filled = np.arange((lengths := self._lengths(name)).max()) < lengths[:, None]
        padded = np.full(is_filled.shape, ABSENT)
        padded[is_filled[:, :: -1 if on_the_left else 1]] = pc.list_flatten(self._column(name))
        return padded
