"""A pretrained model's tokens, and how records are spelled in them."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from tokenizers import Tokenizer

from lyot_ray.fingerprint import short_hash
from lyot_ray.tasks.answers import loose_answer, plain_answer
from lyot_ray.tasks.examples import ABSENT, Bools, Ints
from lyot_ray.tasks.questions import question_id, text_hash
from lyot_ray.tasks.spelling import CoconutSpelling, Spelling
from lyot_ray.tasks.vocabulary import Vocabulary
from lyot_ray.tasks.words import Record

MARK = "###"
RECORDS_AT_ONCE = 10_000
TOKENS, TEXT = pa.list_(pa.int32()), pa.string()
RECORDS = pa.schema(
    {
        "question": TEXT,
        "steps": pa.list_(TEXT),
        "answer": TEXT,
        "place": TEXT,
        "bare_question": TEXT,
    }
)


def records_table(records: Iterable[Record]) -> pa.Table:
    return pa.table(list(map(list, zip(*records, strict=True))), schema=RECORDS)


def question_ids_of(records: pa.Table) -> NDArray[np.uint64]:
    questions = pc.coalesce(records["bare_question"], records["question"])
    return np.array(list(map(question_id, questions.to_pylist())), np.uint64)


class Frame(NamedTuple):
    """What stands around a question in its prompt: tokens, then text on each side, then tokens."""

    first: tuple[int, ...] = ()
    before: str = ""
    after: str = "\n"
    last: tuple[int, ...] = ()


@dataclass(frozen=True)
class Tokens(Vocabulary):
    """A tokenizer's vocabulary, in which `[A]` is the first token of the answer's marker."""

    has_tokenizer: ClassVar[bool] = True
    is_large: ClassVar[bool] = True

    end: int = 0
    digest: str = ""
    tokenizer: Any = field(default=None, compare=False, repr=False)

    frame: Frame = field(default=Frame(), compare=False)
    spelling: Spelling = field(default=CoconutSpelling(), compare=False)
    last_number: bool = False

    @classmethod
    def of(
        cls,
        description: str,
        end: int,
        chat: Sequence[str] | None = None,
        spelling: Spelling | None = None,
    ) -> Self:
        """`chat` is the text that a chat template puts before a question, and after it."""
        tokenizer = Tokenizer.from_str(description)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        spelling = spelling or CoconutSpelling()
        before, after = spelling.around("question")
        if chat:  # a template has its own way to end a message
            frame = _chat_frame(tokenizer, chat[0] + before, after.rstrip() + chat[1])
        else:
            frame = _plain_frame(tokenizer)._replace(before=before, after=after)
        tokenizer.encode_special_tokens = True  # an end token in a question is only text
        each = [[token] for token in range(max(tokenizer.get_vocab().values()) + 1)]
        words = (w.replace("\n", "\\n") for w in tokenizer.decode_batch(each, False))
        own = [] if spelling.is_usual() else [dict(spelling)]
        digest = short_hash([description, end, frame, *own])
        return cls(len(each), tuple(words), end, digest, tokenizer, frame, spelling)

    def read_by_last_number(self) -> Self:
        """The same tokens, for a model that was never taught to mark its answer or to end."""
        return replace(self, last_number=True, digest=short_hash([self.digest, "last number"]))

    def __len__(self) -> int:
        return self.node_ids

    def __getitem__(self, symbol: str) -> int:
        return {"<eos>": self.end, "[A]": self._marker_tokens[0]}.get(
            symbol, self.tokenizer.token_to_id(symbol)
        )

    def one_hot(self, tokens: Ints) -> Bools:
        """A label is the only right token, so none is listed."""
        return np.zeros((*tokens.shape, 0), bool)

    def text(self, tokens: Iterable[int]) -> str:
        """The answer in those tokens."""
        text, marker = self.whole_text(tokens), self.spelling.marker
        if self.last_number:
            return loose_answer(text, marker)
        return plain_answer(text.rpartition(marker)[2])

    def transcript(self, tokens: Iterable[int]) -> str:
        written = [int(token) for token in tokens if token not in (ABSENT, self.end)]
        return str(self.tokenizer.decode(written, skip_special_tokens=False))

    def whole_text(self, tokens: Iterable[int]) -> str:
        return str(self.tokenizer.decode([int(token) for token in tokens if token != ABSENT]))

    def normalised(self, text: str) -> str:
        """The text as the tokenizer changes it before reading it, if it does."""
        normalizer = self.tokenizer.normalizer
        return str(normalizer.normalize_str(text)) if normalizer else text

    def special_token_in(self, questions: pa.Array) -> str | None:
        """One of the tokenizer's special tokens that some question spells out, if there is any."""
        spellings = sorted(_special_tokens(self.tokenizer).values(), key=len, reverse=True)
        pattern = "|".join(map(re.escape, spellings))
        holders = questions.filter(pc.match_substring_regex(questions, pattern))
        found = re.search(pattern, holders[0].as_py()) if pattern and len(holders) else None
        return found and found[0]

    def spelled(self, records: pa.Table) -> pa.Table:
        """The records with their tokens. A question, each step and the answer are read apart."""
        questions, steps, answers, *_ = (column.combine_chunks() for column in records.columns)
        first, before, after, last = self.frame
        prompts = self._encoded(questions, before, after, lambda ids: [*first, *ids, *last])
        endings = self._answers(answers)

        step_starts = steps.offsets.to_numpy()
        owners = np.repeat(np.arange(len(records)), np.diff(step_starts))
        numbers = np.arange(len(owners)) - step_starts[owners]
        each_step = self._steps(steps.flatten(), numbers)
        lengths = np.diff(token_starts := each_step.offsets.to_numpy())
        longest = np.zeros(len(records), np.int32)
        np.maximum.at(longest, owners, lengths)
        starts, texts = token_starts[step_starts], questions.to_pylist()
        columns = {
            "fingerprint": np.array([text_hash(" ".join(q.split())) for q in texts], np.uint64),
            "question_id": question_ids_of(records),
            "prompt": prompts,
            "words": pa.ListArray.from_arrays(starts, each_step.flatten()),
            "step": pa.ListArray.from_arrays(starts, np.repeat(numbers.astype(np.int16), lengths)),
            "step_words": longest,
            "ending": pc.if_else(pc.equal(answers, ""), pa.scalar([], TOKENS), endings),
        }
        return pa.table(dict(zip(RECORDS.names, records.columns, strict=True)) | columns)

    def _steps(self, steps: pa.Array, numbers: Ints) -> pa.Array:
        """Each step's tokens, which but for an example's first begin with the separator's."""
        before, after = self.spelling.around("step")
        if separator := self.spelling.separator:
            openings = pc.if_else(pa.array(numbers > 0), separator + before, before)
            steps, before = pc.binary_join_element_wise(openings, steps, ""), ""
        return self._encoded(steps, before, after, list)

    def _answers(self, answers: pa.Array) -> pa.Array:
        """Each answer's tokens after `[A]`. A space keeps the marker's tokens and its own apart."""
        before, _ = self.spelling.around("answer")
        if before != before.rstrip():
            return self._encoded(answers, before, "", lambda ids: [*ids[1:], self.end])
        marker = self.tokenizer.encode(before, add_special_tokens=False).ids[1:]
        return self._encoded(answers, "", "", lambda ids: [*marker, *ids, self.end])

    def _encoded(
        self, texts: pa.Array, before: str, after: str, framed: Callable[[list[int]], list[int]]
    ) -> pa.Array:
        """Each distinct text is tokenised once."""
        coded, parts = texts.dictionary_encode(), [pa.array([], TOKENS)]
        for start in range(0, len(coded.dictionary), RECORDS_AT_ONCE):
            some = coded.dictionary.slice(start, RECORDS_AT_ONCE).to_pylist()
            encodings = self.tokenizer.encode_batch_fast(
                [f"{before}{text}{after}" for text in some], add_special_tokens=False
            )
            parts.append(pa.array([framed(each.ids) for each in encodings], TOKENS))
        return pa.concat_arrays(parts).take(coded.indices)

    @cached_property
    def _marker_tokens(self) -> list[int]:
        """The tokens that all numbers as answers begin with, which may end in a space."""
        before, _ = self.spelling.around("answer")
        texts = [before] if before == before.rstrip() else [f"{before}0", f"{before}1"]
        encodings = self.tokenizer.encode_batch(texts, add_special_tokens=False)
        columns = zip(*(each.ids for each in encodings), strict=False)
        return [column[0] for column in takewhile(lambda ids: len(set(ids)) == 1, columns)]

    @property
    def marker_length(self) -> int:
        return len(self._marker_tokens)

    @cached_property
    def end_of_marker(self) -> int:
        """The last token of the marker's text, unless it is `###`, whose first token is as rare."""
        if self.spelling.marker == MARK:
            return self["[A]"]
        return int(self.tokenizer.encode(self.spelling.marker, add_special_tokens=False).ids[-1])


def _plain_frame(tokenizer: Any) -> Frame:
    """A prompt has the tokenizer's start tokens, but no end token, as the model must go on."""
    encoding = tokenizer.encode(MARK)
    return Frame(first=tuple(encoding.ids[: encoding.special_tokens_mask.index(0)]))


def _chat_frame(tokenizer: Any, before: str, after: str) -> Frame:
    """The text between the template's special tokens and the question is read with the question."""
    special = "|".join(map(re.escape, _special_tokens(tokenizer).values()))
    start = max((each.end() for each in re.finditer(special, before)), default=0)
    stop = min((each.start() for each in re.finditer(special, after)), default=len(after))
    first, last = (
        tuple(tokenizer.encode(text, add_special_tokens=False).ids)
        for text in (before[:start], after[stop:])
    )
    return Frame(first, before[start:], after[:stop], last)


def _special_tokens(tokenizer: Any) -> dict[int, str]:
    added = tokenizer.get_added_tokens_decoder()
    return {token: each.content for token, each in added.items() if each.special}
