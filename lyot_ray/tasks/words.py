"""Examples that were written in plain Python, or read from a file, as arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from lyot_ray.errors import InputError
from lyot_ray.tasks.examples import ABSENT, Bools, Examples, Ints, Written, widened
from lyot_ray.tasks.questions import question_id, text_hash
from lyot_ray.tasks.vocabulary import Vocabulary

Word = str | int
ONLY_GRAPHS = ("edges", "root", "target", "distractor", "distance", "on_path", "twin", "candidates")
ONE_WORD = (int, str, np.integer)
SHOWN_LETTERS = 300


class Example(NamedTuple):
    """A word is text or an integer. A step, like the answer, is a word or a list of words.

    `valid` has each step's right words, where several are. For a step of several words, it has
    those of each word. None stands for a step's own.
    """

    prompt: Sequence[Word]
    steps: Sequence[Word | Sequence[Word]]
    answer: Word | Sequence[Word]
    valid: Sequence[Any] | None = None


class Record(NamedTuple):
    """An example as text, with its `place` in its file."""

    question: str
    steps: list[str]
    answer: str
    place: str = ""
    bare_question: str | None = None
    """The question without the words that a format string put around its fields, if one did."""

    @classmethod
    def of(cls, example: Example) -> Self:
        def text(words: Any) -> str:
            return str(words) if isinstance(words, ONE_WORD) else " ".join(map(str, words))

        return cls(text(example.prompt), list(map(text, example.steps)), text(example.answer))


class _Tokens(NamedTuple):
    prompt: list[int]
    steps: list[list[int]]
    answer: list[int]
    others: list[list[int]]
    """The other right words by hop, or an empty list."""


@dataclass(frozen=True)
class WordExamples(Examples):
    prompt: Ints  # [row, word], padded on the left
    words: Ints  # [row, hop]
    step: Ints  # [row, hop]: the step that each word is of
    others: Ints  # [row, hop, choice]: the other words that are right there
    answers: Ints  # with the end token
    depth: Ints
    hops: Ints
    vocabulary: Vocabulary

    @classmethod
    def of(cls, examples: Iterable[Example], vocabulary: Vocabulary) -> Self:
        rows = [_tokens(example, vocabulary) for example in examples]
        words = _padded([list(chain.from_iterable(row.steps)) for row in rows])
        step = _padded([[k for k, each in enumerate(row.steps) for _ in each] for row in rows])
        others = np.full((*words.shape, 0), ABSENT)
        if any(row.others for row in rows):
            hops = words.shape[1]
            cells = [each for row in rows for each in (row.others + [[]] * hops)[:hops]]
            others = _padded(cells).reshape(len(rows), hops, -1)
        prompt = _padded([row.prompt[::-1] for row in rows])[:, ::-1]
        answers = _padded([[*row.answer, vocabulary["<eos>"]] for row in rows])
        depth, hops = np.array([len(row.steps) for row in rows]), (words != ABSENT).sum(axis=1)
        return cls(prompt, words, step, others, answers, depth, hops, vocabulary)

    def __getattr__(self, name: str) -> NoReturn:
        """Tell a user's curriculum that was written for graphs that these examples have none."""
        if name in ONLY_GRAPHS:
            _ = self.graphs
        raise AttributeError(f"examples have no attribute {name!r}")

    def prompts(self) -> tuple[Ints, Ints]:
        """`<eos>`, the words, and `[Q]`."""
        shown = self.prompt[:, (self.prompt != ABSENT).any(axis=0)]
        tokens = np.pad(shown, ((0, 0), (1, 1)), constant_values=(ABSENT, self.vocabulary["[Q]"]))
        padding = (shown == ABSENT).sum(axis=1)
        return np.where(tokens == ABSENT, self.vocabulary["<eos>"], tokens), padding

    def frontier(self, hops: int) -> Bools:
        return self.on_the_way(hops) | self._marked(self._at(self.others, hops))

    def on_the_way(self, hops: int) -> Bools:
        """Each row's word at a hop.

        Past its last hop, a row repeats it. A row with no steps has its answer's first word.
        """
        word = self._at(self.words, hops)
        return self._marked(np.where(word == ABSENT, self.answers[:, 0], word)[:, None])

    def chain(self, length: int, rng: np.random.Generator) -> Written:
        words, step = widened(self.words, length), widened(self.step, length)
        return Written(words, step, self.vocabulary.one_hot(words))

    def fingerprints(self) -> NDArray[np.uint64]:
        """Hashes of the prompts' text, so no other option or word order moves one to training."""
        return np.array(list(map(text_hash, self._spelled())), np.uint64)

    def question_ids(self) -> NDArray[np.uint64]:
        return np.array(list(map(question_id, self._spelled())), np.uint64)

    def is_stray(self, written: Ints) -> Bools:
        """Whether each written answer is anything but one or more words and then the end token."""
        is_symbol, eos = written >= self.vocabulary.node_ids, self.vocabulary["<eos>"]
        ending = written[np.arange(len(self)), is_symbol.argmax(axis=1)]
        return np.asarray((ending != eos) | is_symbol[:, 0])

    def table(self) -> dict[str, Sequence[Any]]:
        text = self.vocabulary.text
        steps = [
            [text(words[step == k]) for k in range(step.max(initial=ABSENT) + 1)]
            for words, step in zip(self.words, self.step, strict=True)
        ]
        answers = [text(row) or None for row in self.answers]
        return {"prompt": self._spelled(), "steps": steps, "answer": answers}

    def donors(self) -> dict[str, tuple[Self, Bools]]:
        """Each row's donor: the next of the rows that have as many hops."""
        other = np.arange(len(self))
        for alike in (self.hops == count for count in np.unique(self.hops)):
            other[alike] = np.roll(other[alike], 1)
        return {"another prompt": (self[other], other != np.arange(len(self)))}

    def _spelled(self) -> list[str]:
        return list(map(self.vocabulary.text, self.prompt.tolist()))

    def _at(self, by_hop: Ints, hops: int) -> Ints:
        place = np.minimum(hops, self.hops).clip(min=1) - 1
        return np.asarray(widened(by_hop, int(place.max()) + 1)[np.arange(len(self)), place])

    def _marked(self, words: Ints) -> Bools:
        marked = np.zeros((len(self), len(self.vocabulary) + 1), bool)  # the last takes padding
        np.put_along_axis(marked, words, True, axis=1)
        return marked[:, : self.vocabulary.node_ids]


def _padded(rows: list[list[int]]) -> Ints:
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    padded = np.full((len(rows), lengths.max(initial=0)), ABSENT)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = list(chain.from_iterable(rows))
    return padded


def _tokens(example: Example, vocabulary: Vocabulary) -> _Tokens:
    def tokens(words: Any) -> list[int]:
        if isinstance(words, ONE_WORD):
            return [vocabulary.token(words)]
        return list(map(vocabulary.token, words))

    try:
        if not isinstance(example, Example):
            raise InputError("it must be a lyot_ray.Example")
        if isinstance(example.prompt, str) or isinstance(example.steps, str):
            raise InputError("its prompt and its steps must be lists, and not one text")
        steps, answer = list(map(tokens, example.steps)), example.answer
        if answer is None or str(answer) == "" or not (answer := tokens(answer)) or not all(steps):
            raise InputError("its answer is empty" if all(steps) else "one of its steps is empty")
        others: list[list[int]] = []
        if example.valid is not None:
            for step, valid in zip(steps, example.valid, strict=True):
                by_word: Sequence[Any]
                if valid is None:
                    by_word = [None] * len(step)
                elif len(step) > 1:
                    by_word = valid
                else:
                    by_word = [valid]
                pairs = zip(step, by_word, strict=True)
                others += [[] if each is None else tokens(each) for _, each in pairs]
        return _Tokens(tokens(example.prompt), steps, answer, others)
    except (InputError, TypeError, ValueError) as error:
        lengths = "`valid` needs an entry for each step, and for each word of a longer step"
        cause = lengths if "zip()" in str(error) else error
        raise InputError(f"{cause}, in {shown(example)}") from None


def shown(example: object) -> str:
    text = repr(example).replace(", valid=None", "")
    return text if len(text) <= SHOWN_LETTERS else f"{text[:SHOWN_LETTERS]}..."
