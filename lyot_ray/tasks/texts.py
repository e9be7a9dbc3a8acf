"""Questions with steps and answers, from the user's files."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import sha256
from os.path import expanduser
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from lyot_ray.errors import InputError
from lyot_ray.fingerprint import DIGITS, file_fingerprint
from lyot_ray.stock import held
from lyot_ray.tasks.examples import Examples
from lyot_ray.tasks.file_formats import find_records
from lyot_ray.tasks.files import MOST_CELLS
from lyot_ray.tasks.from_files import FromFiles, with_held_out
from lyot_ray.tasks.splits import Split
from lyot_ray.tasks.tokens import MARK, TextExamples, Tokens
from lyot_ray.tasks.vocabulary import MOST_WORDS, Vocabulary
from lyot_ray.tasks.words import Example, Record, WordExamples

FIELDS = ("question", "steps", "answer")
MOST_RECORDS, MOST_LETTERS = 1_000_000, 100_000
LINE = "`question||steps #### answer`"


class Texts(FromFiles):
    """In a pretrained model's tokens, or else in the words that the files have between spaces."""

    name: ClassVar[str] = "texts"

    def digest(self, path: str) -> str:
        def hashed() -> bytes:
            found = sha256()
            for record in read_records(Path(path)):
                found.update(json.dumps(record[: len(FIELDS)]).encode())
            return found.hexdigest()[:DIGITS].encode()

        return held(f"records-{file_fingerprint(Path(path))}", hashed).decode()

    def words(self) -> Iterable[str]:
        found: set[str] = set()
        for record in (
            r for path in filter(None, self.by_split()) for r in read_records(Path(path))
        ):
            found.update(" ".join([record.question, *record.steps, record.answer]).split())
            if len(found) > MOST_WORDS:
                raise InputError(f"its files have over {MOST_WORDS:,} words: set model.pretrained")
        return found

    def example(self, rng: np.random.Generator) -> Example:
        raise TypeError("tasks from files aren't drawn")

    def surveyed(self, vocabulary: Vocabulary) -> Examples:
        return self.splits(vocabulary)[Split.TRAIN]

    def splits(self, vocabulary: Vocabulary) -> dict[Split, Examples]:
        return _splits(self.by_split(), self.source(), vocabulary)[0]

    def left_out(self, vocabulary: Vocabulary) -> dict[Split, int]:
        return _splits(self.by_split(), self.source(), vocabulary)[1]

    def rows_in_a_pass(self, rows: int, batch_size: int) -> int:
        return rows


@cache
def _splits(
    paths: tuple[str | None, ...], source: str, vocabulary: Vocabulary
) -> tuple[dict[Split, Examples], dict[Split, int]]:
    """With how many of each one's questions are left out, as the training file has them too."""
    given = {split: _examples(Path(path), vocabulary) for split in Split if (path := paths[split])}
    splits, left_out = with_held_out(given, str(paths[Split.TRAIN])), {}
    trained = splits[Split.TRAIN].fingerprints()
    for split in (Split.VALIDATION, Split.TEST):
        if (is_seen := np.isin(splits[split].fingerprints(), trained)).all():
            raise InputError(f"every question of {paths[split]} is also in the training file")
        if is_seen.any():
            splits[split], left_out[split] = splits[split][~is_seen], int(is_seen.sum())
    return splits, left_out


def _examples(path: Path, vocabulary: Vocabulary) -> Examples:
    if not isinstance(vocabulary, Tokens):
        return in_words(read_records(path), vocabulary, path)

    def tokenised() -> bytes:
        table = vocabulary.spelled(read_records(path))
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as stream:
            stream.write_table(table)
        return bytes(sink.getvalue())

    content = held(f"tokens-{file_fingerprint(path)}-{vocabulary.digest}", tokenised)
    return TextExamples.of(pa.ipc.open_stream(content).read_all(), vocabulary, path.name)


def in_words(records: Iterable[Record], vocabulary: Vocabulary, path: Path) -> WordExamples:
    examples, longest = [], 0
    for question, steps, answer, place in records:
        examples.append(Example(question.split(), [s.split() for s in steps], answer.split()))
        longest = max(longest, len(" ".join([question, *steps]).split()))
        if len(examples) * longest > MOST_CELLS:
            limit = f"the limit of {MOST_CELLS:,} for a model that isn't pretrained"
            raise InputError(f"{path}: {place}: its records times their words pass {limit}")
    return WordExamples.of(examples, vocabulary)


def read_records(path: Path, *, need_answers: bool = True) -> Iterator[Record]:
    try:
        place = None
        for place, given in find_records(Path(expanduser(path)), FIELDS, MOST_RECORDS)[1]:
            yield checked_record(place, given, need_answers=need_answers)
        if place is None:
            raise InputError("it holds no records")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def checked_record(place: str, given: Any, *, need_answers: bool = False) -> Record:
    try:
        if isinstance(given, str):
            given = _fields_of_line(given, need_answers)
        if not isinstance(given, dict):
            raise InputError(f"a record is an object with {', '.join(FIELDS)}")
        question = _text(given.get("question") or given.get("prompt"), "question")
        steps, answer = given.get("steps"), _text(given.get("answer"), "answer")
        if not steps and "####" in answer:  # GSM8k as OpenAI has it: the steps lead up to it
            worked, _, answer = answer.rpartition("####")
            steps, answer = worked.split("\n"), answer.strip()
        if not isinstance(steps, list | None):
            raise InputError("its steps must be a list")
        steps = [text for step in steps or () if (text := _text(step, "step"))]
        if not question or (need_answers and not answer.strip(", ")):
            raise InputError(f"it has no {'answer' if question else 'question'}")
        if MARK in answer:
            raise InputError(f"its answer holds {MARK}, which is what marks an answer's start")
        if len(question) + sum(map(len, steps)) + len(answer) > MOST_LETTERS:
            raise InputError(f"it is longer than the limit of {MOST_LETTERS:,} letters")
        return Record(question, steps, answer, place)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _fields_of_line(line: str, need_answers: bool) -> dict[str, Any]:
    question, bars, rest = line.rpartition("||")
    if not bars and not need_answers:
        return {"question": line}
    steps, mark, answer = rest.partition("####")
    if not bars or not mark or re.search(r"\|\|.*####", question):
        raise InputError(f"expected one {LINE}, or a file of JSON with {', '.join(FIELDS)}")
    return {"question": question, "steps": steps.split(), "answer": answer}


def _text(value: Any, role: str) -> str:
    if isinstance(value, float) and value.is_integer():  # as a table saves a column of numbers
        value = int(value)
    if type(value) not in (str, int, float, type(None)) or value != value:
        raise InputError(f"its {role} is {str(value)[:40]}, and not text")
    text = "" if value is None else str(value)
    return text.replace("\r\n", "\n").replace("\ufeff", "").strip()
