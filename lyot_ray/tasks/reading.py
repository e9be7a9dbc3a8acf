"""A trained model's tasks from a file or from prompts, in whichever notation it knows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lyot_ray.errors import InputError, errors_in, warn
from lyot_ray.tasks import files
from lyot_ray.tasks.examples import ABSENT, MaxLengths
from lyot_ray.tasks.fields import PARTS, Fields, how_to_name
from lyot_ray.tasks.file_formats import field_name
from lyot_ray.tasks.files import TaskFile
from lyot_ray.tasks.text_examples import TextExamples
from lyot_ray.tasks.text_files import (
    USUAL,
    checked_record,
    field_names,
    raw_records,
    read_text_file,
)
from lyot_ray.tasks.tokens import Tokens, records_table
from lyot_ray.tasks.vocabulary import Vocabulary
from lyot_ray.tasks.words import Example, WordExamples

ARROW, THOUGHT = "->", "<L>"
MOST_WORDS = 65_536


def read_file(
    path: Path, vocabulary: Vocabulary, trained: MaxLengths | None, fields: Fields = USUAL
) -> TaskFile:
    """A file's tasks. A record with no steps counts as having as many as the model `trained` on."""
    if not vocabulary.words:
        if fields != USUAL:
            raise InputError("fields are for files of text, and this model reads graphs")
        return files.read_tasks(path, vocabulary.node_ids)
    if isinstance(vocabulary, Tokens):
        file = read_text_file(path, fields, need_answers=False)
        file.require(fields, PARTS, path)
        return _in_tokens(file.records, vocabulary, path.name)
    with errors_in(path):
        return _in_words(raw_records(path, fields), vocabulary, trained, fields)


def check_answered(given: TaskFile, file: Path, fields: Fields) -> None:
    if (lacks_answer := given.tasks.answers[:, 0] == ABSENT).any():
        row = int(lacks_answer.argmax())
        names = field_names(file, fields) if given.tasks.vocabulary.words else ()
        advice = f". {how_to_name('answer', names)}" if names else ""
        raise InputError(f"{file}: task {row + 1} has no answer to be scored against{advice}")


def fields_for(path: Path, given: Fields, trained: Fields | None) -> Fields:
    """A part that the user doesn't name is read as in training, if the file has those fields."""
    if trained is None:
        return given
    names = set(map(field_name, field_names(path, trained)))
    inherited = {
        part: getattr(trained, part)
        for part in PARTS
        if getattr(given, part) is None and trained.names([part]) <= names
    }
    return given.model_copy(update=inherited)


def warn_of_special_tokens(tasks: TextExamples) -> None:
    if token := tasks.vocabulary.special_token_in(tasks.spelled["question"]):
        warn(
            f"a question{f' of {tasks.file}' if tasks.file else ''} holds {token}, which is read "
            "as plain text and not as the tokenizer's special token. To ask through a chat "
            "template, give the bare questions and set model.chat_template=true"
        )


def read_prompts(
    prompts: Sequence[str], vocabulary: Vocabulary, trained: MaxLengths | None
) -> TaskFile:
    if not vocabulary.words:
        return files.read_prompts(prompts, vocabulary.node_ids)
    placed = [(f"prompt {n}", each) for n, each in enumerate(prompts, 1)]
    if isinstance(vocabulary, Tokens):
        records = [checked_record(place, {"question": each}) for place, each in placed]
        return _in_tokens(records_table(records), vocabulary)
    return _in_words(placed, vocabulary, trained, USUAL)


def _in_tokens(records: pa.Table, vocabulary: Tokens, file: str = "") -> TaskFile:
    tasks = TextExamples.of(vocabulary.spelled(records), vocabulary, file)
    warn_of_special_tokens(tasks)
    return TaskFile.of(tasks)


def _in_words(
    records: Iterable[tuple[str, Any]],
    vocabulary: Vocabulary,
    trained: MaxLengths | None,
    fields: Fields,
) -> TaskFile:
    parsed, longest = [], 1
    for place, record in records:
        if isinstance(record, dict):
            record = checked_record(place, _with_words_joined(record), fields)._asdict()
        try:
            parsed.append(_parsed(record, vocabulary))
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        longest = max(longest, len(parsed[-1][0].prompt))
        if len(parsed) * longest > files.MOST_CELLS:
            raise InputError(f"its tasks times their words pass the limit of {files.MOST_CELLS:,}")
    if not parsed:
        raise InputError("it holds no tasks")
    examples, thoughts, is_answered = zip(*parsed, strict=True)
    tasks = WordExamples.of(examples, vocabulary)
    assert trained is not None
    known: Any = {
        "answers": np.where(np.array(is_answered)[:, None], tasks.answers, ABSENT),
        "depth": np.where(tasks.depth > 0, tasks.depth, trained.steps),
        "hops": np.where(tasks.depth > 0, tasks.hops, trained.hops),
    }
    return TaskFile(replace(tasks, **known), np.array(thoughts), orders_candidates=True)


def _with_words_joined(record: dict[str, Any]) -> dict[str, Any]:
    """A prompt, an answer or a step may be a list of words."""

    def joined(value: Any) -> Any:
        return " ".join(map(str, value)) if isinstance(value, list) else value

    plain = {
        key: joined(value)
        for key, value in record.items()
        if key in ("prompt", "question", "answer")
    }
    if isinstance(steps := record.get("steps"), list):
        plain["steps"] = list(map(joined, steps))
    return record | plain


def _parsed(record: Any, vocabulary: Vocabulary) -> tuple[Example, int, bool]:
    """A record's example, how many `<L>`s end its prompt, and whether it has an answer."""

    def words(value: Any) -> list[str]:
        if value is None:
            return []
        listed = value if isinstance(value, list) else [value]
        found = " ".join(map(str, listed)).replace("\ufeff", "").split()
        # A table that has a gap in a column of integers writes the others as 9.0.
        return [each if each in known else each.removesuffix(".0") for each in found]

    known = vocabulary.tokens

    if isinstance(record, str) and "||" in record and "||" not in vocabulary.words:
        record = checked_record("its text", record)._asdict()
    if not isinstance(record, dict):
        line = words(record)
        cut = line.index(ARROW) if ARROW in line and ARROW not in vocabulary.words else len(line)
        record = {"prompt": line[:cut], "answer": line[cut + 1 :]}
    prompt = words(record.get("prompt") or record.get("question"))
    answer, thoughts = words(record.get("answer")), 0
    while prompt[-1:] == [THOUGHT] and THOUGHT not in vocabulary.words:
        prompt.pop()
        thoughts += 1
    if not 0 < len(prompt) <= MOST_WORDS:
        raise InputError(f"it needs a `prompt` of 1 to {MOST_WORDS:,} words")
    given = record.get("steps")
    steps = list(filter(None, map(words, given))) if isinstance(given, list) else []
    for word in (*prompt, *answer, *(word for step in steps for word in step)):
        vocabulary.token(word)
    return Example(prompt, steps, answer or prompt[0]), thoughts, bool(answer)
