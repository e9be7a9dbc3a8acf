"""A pretrained model's tokens, and examples spelled in them as Meta's Coconut spells its own."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from tokenizers import Tokenizer

from lyot_ray.fingerprint import short_hash
from lyot_ray.tasks.examples import ABSENT, Bools, Examples, Extent, Ints, Written, widened
from lyot_ray.tasks.vocabulary import Vocabulary
from lyot_ray.tasks.words import Record, fingerprint

MARK = "###"
RECORDS_AT_ONCE = 10_000
TOKENS, TEXT = pa.list_(pa.int32()), pa.string()
SPELLED = pa.schema(
    {"question": TEXT, "steps": pa.list_(TEXT), "answer": TEXT, "place": TEXT}
    | {"fingerprint": pa.uint64(), "prompt": TOKENS, "words": TOKENS, "ending": TOKENS}
    | {"step": pa.list_(pa.int16()), "step_words": pa.int32()}
)


@dataclass(frozen=True)
class Tokens(Vocabulary):
    """Its `[A]` is the first token of `###`. A label is the only right token, so none is listed."""

    end: int = 0
    digest: str = ""
    tokenizer: Any = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, description: str, end: int) -> Self:
        tokenizer = Tokenizer.from_str(description)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # an end token in a question is only text
        each = [[token] for token in range(max(tokenizer.get_vocab().values()) + 1)]
        words = (w.replace("\n", "\\n") for w in tokenizer.decode_batch(each, False))
        return cls(len(each), tuple(words), end, short_hash(description), tokenizer)

    def __len__(self) -> int:
        return self.node_ids

    def __getitem__(self, symbol: str) -> int:
        return {"<eos>": self.end, "[A]": self._mark}.get(
            symbol, self.tokenizer.token_to_id(symbol)
        )

    def one_hot(self, tokens: Ints) -> Bools:
        return np.zeros((*tokens.shape, 0), bool)

    def text(self, tokens: Iterable[int]) -> str:
        """The answer in them."""
        return plain_answer(self.whole_text(tokens).rpartition(MARK)[2])

    def whole_text(self, tokens: Iterable[int]) -> str:
        return str(self.tokenizer.decode([int(token) for token in tokens if token != ABSENT]))

    def spelled(self, records: Iterable[Record]) -> pa.Table:
        """A question, each step and the answer are tokenised apart."""
        parts, left = [], iter(records)
        while some := list(islice(left, RECORDS_AT_ONCE)):
            columns: dict[str, Any] = dict(
                zip(Record._fields, zip(*some, strict=True), strict=True)
            )
            lines = [f"{step}\n" for record in some for step in record.steps]
            each_step = iter(self._encoded(lines))
            steps = [list(islice(each_step, len(record.steps))) for record in some]
            endings = self._encoded([f"{MARK} {record.answer}" for record in some])
            columns |= {
                "fingerprint": [fingerprint(" ".join(each.question.split())) for each in some],
                "prompt": self._encoded([f"{each.question}\n" for each in some], starts=True),
                "words": [list(chain.from_iterable(own)) for own in steps],
                "step": [[k for k, step in enumerate(own) for _ in step] for own in steps],
                "step_words": [max(map(len, own), default=0) for own in steps],
                "ending": [
                    [*ending[1:], self.end] if record.answer else []
                    for ending, record in zip(endings, some, strict=True)
                ],
            }
            parts.append(pa.table(columns, SPELLED))
        return pa.concat_tables(parts).combine_chunks()

    def _encoded(self, texts: list[str], *, starts: bool = False) -> list[list[int]]:
        distinct = list(dict.fromkeys(texts))
        encodings = self.tokenizer.encode_batch_fast(distinct, add_special_tokens=starts)
        tokens = {text: each.ids for text, each in zip(distinct, encodings, strict=True)}
        return [tokens[text] for text in texts]

    @cached_property
    def _mark(self) -> int:
        return self._encoded([f"{MARK} 0"])[0][0]


def plain_answer(text: str) -> str:
    return text.replace(",", "").strip()


@dataclass(frozen=True)
class TextExamples(Examples):
    """Some `rows` of a table. Only those that are asked for are ever padded."""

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
    def extent(self) -> Extent:
        longest = self.spelled["step_words"].to_numpy()[self.rows]
        sizes = self.depth, self.hops, longest, self.prompt_lengths, self._lengths("ending")
        return Extent(*(int(each.max()) for each in sizes))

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

    def is_right(self, written: Ints) -> Bools:
        answers = map(plain_answer, self._column("answer").to_pylist())
        return np.array(
            [self.vocabulary.text(w) == a for w, a in zip(written, answers, strict=True)]
        )

    def is_stray(self, written: Ints) -> Bools:
        return np.array([MARK not in self.vocabulary.whole_text(row) for row in written])

    def shapes(self) -> Ints:
        return self.depth[:, None]

    def table(self) -> dict[str, Sequence[Any]]:
        questions, steps, answers, places = (self._column(n).to_pylist() for n in Record._fields)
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
