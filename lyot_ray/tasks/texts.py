"""The task of questions with steps and answers, from the user's files."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from pydantic import field_validator

from lyot_ray.cache import cached
from lyot_ray.errors import InputError
from lyot_ray.fingerprint import DIGITS, file_fingerprint, short_hash
from lyot_ray.tasks.examples import Examples, MaxLengths
from lyot_ray.tasks.fields import PARTS, Fields
from lyot_ray.tasks.files import MOST_CELLS
from lyot_ray.tasks.from_files import FromFiles, Splits, absolute
from lyot_ray.tasks.reading import check_answered, fields_for, read_file
from lyot_ray.tasks.splits import LeftOut, Split
from lyot_ray.tasks.text_examples import TextExamples
from lyot_ray.tasks.text_files import USUAL, TextFile, each_record, read_text_file
from lyot_ray.tasks.tokens import Tokens
from lyot_ray.tasks.vocabulary import MOST_WORDS, Vocabulary
from lyot_ray.tasks.words import Example, Record, WordExamples

BENCHMARK_NAME = re.compile(r"(?! )[^./]{1,40}(?<! )")
TAKEN_NAME = re.compile(r"test|test[ _]acc|steps|stage\d+|name|source|grid_search")


class Texts(FromFiles):
    """Questions from files, in a pretrained model's tokens or else in the words between spaces."""

    name: ClassVar[str] = "texts"
    paths: ClassVar[tuple[str, ...]] = (*FromFiles.paths, "benchmarks")
    fields: Fields | None = None
    benchmarks: dict[str, str] | None = None
    """Further test files by name, which are scored when a run ends."""

    @field_validator("benchmarks", mode="before")
    @classmethod
    def _named_files(cls, given: Any) -> Any:
        if given is None:
            return None
        if not isinstance(given, Mapping):
            raise ValueError('it takes files by name, as in {"svamp": "SVAMP.json"}')
        for name in map(str, given):
            if not BENCHMARK_NAME.fullmatch(name) or not name.isprintable():
                raise ValueError(
                    f"{name!r} can't name a benchmark: a name becomes a column and a part of a "
                    "metric's name, so it has up to 40 characters, none of them a dot or a slash"
                )
            if TAKEN_NAME.fullmatch(name):
                raise ValueError(f"{name!r} can't name a benchmark, as tables have a use for it")
        return {name: absolute(file) for name, file in given.items() if file is not None} or None

    def benchmark(self, name: str, vocabulary: Vocabulary) -> Examples:
        """All the questions of that file. A part is read as in training, if the file has it."""
        file = Path((self.benchmarks or {})[name])
        sizes = self.max_lengths()
        return _benchmark(file, file_fingerprint(file), self.fields, vocabulary, sizes)

    def read(self, path: str) -> TextFile:
        templates = self.fields or USUAL
        file = read_text_file(Path(path), templates)
        # A benchmark often has no steps, and a score needs none.
        file.require(templates, PARTS if path == self.train else ["question"], Path(path))
        return file

    def digest(self, path: str) -> str:
        def hashed() -> bytes:
            found = sha256()
            for record in each_record(self.read(path).records):
                found.update(json.dumps(record[: len(PARTS)]).encode())
            return found.hexdigest()[:DIGITS].encode()

        return cached(f"records-{self._reading_of(path)}", hashed).decode()

    def words(self) -> Iterable[str]:
        found: set[str] = set()
        for path in filter(None, self.by_split()):
            for record in each_record(self.read(path).records):
                found.update(" ".join([record.question, *record.steps, record.answer]).split())
                if len(found) > MOST_WORDS:
                    raise InputError(
                        f"its files have over {MOST_WORDS:,} words: set model.pretrained"
                    )
        return found

    def example(self, rng: np.random.Generator) -> Example:
        raise TypeError("tasks from files aren't drawn")

    def surveyed(self, vocabulary: Vocabulary) -> Examples:
        return self.splits(vocabulary)[Split.TRAIN]

    def split_files(self, vocabulary: Vocabulary) -> Splits:
        files = Texts.model_construct(
            **{key: getattr(self, key) for key in (*FromFiles.paths, "fields")}
        )
        return _splits(files, self.source(), vocabulary)

    def rows_in_a_pass(self, rows: int, batch_size: int) -> int:
        return rows

    def examples_in(self, path: str, vocabulary: Vocabulary) -> Examples:
        if not isinstance(vocabulary, Tokens):
            return _in_words(each_record(self.read(path).records), vocabulary, path)

        def tokenised() -> bytes:
            table = vocabulary.spelled(self.read(path).records)
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as stream:
                stream.write_table(table)
            return bytes(sink.getvalue())

        content = cached(f"tokens-{self._reading_of(path)}-{vocabulary.digest}", tokenised)
        return TextExamples.of(pa.ipc.open_stream(content).read_all(), vocabulary, Path(path).name)

    def _reading_of(self, path: str) -> str:
        """A hash of a file's bytes and of how they are read."""
        return short_hash([file_fingerprint(Path(path)), (self.fields or USUAL).settings()])


@cache
def _splits(task: Texts, source: str, vocabulary: Vocabulary) -> Splits:
    paths = task.by_split()
    given = {s: task.examples_in(path, vocabulary) for s in Split if (path := paths[s])}
    splits = Splits.of(given, task.train)
    for split in (Split.VALIDATION, Split.TEST):
        if (is_trained := splits.shared(split, Split.TRAIN)).all():
            which = paths[split] or f"the {split.name.lower()} split"
            raise InputError(f"every question of {which} is also in the training file")
        splits.leave_out(split, is_trained, LeftOut.TRAINED)
    # With all of them shared, planning refuses a new run, and a stored one can still be scored.
    if not (is_tested := splits.shared(Split.VALIDATION, Split.TEST)).all():
        splits.leave_out(Split.VALIDATION, is_tested, LeftOut.TESTED)
    return splits


@cache
def _benchmark(
    file: Path, _content: str, trained: Fields | None, vocabulary: Vocabulary, sizes: MaxLengths
) -> Examples:
    fields = fields_for(file, USUAL, trained)
    check_answered(given := read_file(file, vocabulary, sizes, fields), file, fields)
    return given.tasks


def _in_words(records: Iterable[Record], vocabulary: Vocabulary, path: str) -> WordExamples:
    examples, longest = [], 0
    for question, steps, answer, place, _ in records:
        examples.append(Example(question.split(), [s.split() for s in steps], answer.split()))
        longest = max(longest, len(" ".join([question, *steps]).split()))
        if len(examples) * longest > MOST_CELLS:
            limit = f"the limit of {MOST_CELLS:,} for a model that isn't pretrained"
            raise InputError(f"{path}: {place}: its records times their words pass {limit}")
    return WordExamples.of(examples, vocabulary)
