"""Reads a file of questions, steps and answers, and refuses a record that isn't one."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from lyot_ray.errors import InputError, errors_in, warn
from lyot_ray.fingerprint import file_fingerprint
from lyot_ray.tasks.fields import PARTS, USUAL_NAMES, Fields, RecordFields, as_text, how_to_name
from lyot_ray.tasks.file_formats import Records, field_name, find_records
from lyot_ray.tasks.tokens import MARK, RECORDS_AT_ONCE, records_table
from lyot_ray.tasks.words import Record

MOST_RECORDS, MOST_LETTERS, MOST_STEPS = 1_000_000, 100_000, 10_000
PROSE_WORDS = 6
LINE = "`question||steps #### answer`"
USUAL = Fields()
BARS = (re.compile(r"\|\|(?=<<)"), re.compile(r"(?<=\S)\|\||\|\|(?=\S)"), re.compile(r"\|\|"))
"""The bars that end a question which holds others: those before a step, or with no space."""


class TextFile(NamedTuple):
    """A file's records.

    `fields` are the names that they have, and `unused` those left over in the first.
    """

    records: pa.Table
    fields: list[str]
    unused: list[str]

    def require(self, templates: Fields, parts: Iterable[str], path: Path) -> None:
        """Raises if a format string names a field that no record has, as a misspelled one does."""
        with errors_in(path):
            _require(templates.names(parts), self.fields)


def read_text_file(path: Path, templates: Fields = USUAL, *, need_answers: bool = True) -> TextFile:
    """A file's records, parsed once however often its hash, words and tokens are asked for."""
    content = file_fingerprint(path) if path.is_file() else ""
    return _parsed(path, content, templates, need_answers)


def each_record(table: pa.Table) -> Iterator[Record]:
    for batch in table.to_batches(RECORDS_AT_ONCE):
        yield from map(Record, *(column.to_pylist() for column in batch.columns))


def raw_records(path: Path, templates: Fields = USUAL) -> Records:
    """Each line or object of the file, with its place."""
    usual = {name for names in USUAL_NAMES.values() for name in names}
    return find_records(path, usual | templates.names(), MOST_RECORDS)[1]


def field_names(path: Path, templates: Fields = USUAL) -> list[str]:
    """The field names of a file's first record."""
    with errors_in(path):
        for _, first in raw_records(path, templates):
            return list(first) if isinstance(first, dict) else []
    return []


@lru_cache(maxsize=4)
def _parsed(path: Path, _content: str, templates: Fields, need_answers: bool) -> TextFile:
    names: dict[str, None] = {}
    unused: list[str] = []

    def records() -> Iterator[Record]:
        for place, given in raw_records(path, templates):
            if isinstance(given, dict):
                if not names:
                    _require(templates.names(["question"]), given)
                    unused.extend(_unused(given, templates))
                    _warn_of_unread_prose(path, {name: given[name] for name in unused}, templates)
                names.update(dict.fromkeys(given))
            yield checked_record(place, given, templates, need_answers=need_answers)

    with errors_in(path):
        left, parts = records(), []
        while some := list(islice(left, RECORDS_AT_ONCE)):
            parts.append(records_table(some))
        if not parts:
            raise InputError("it holds no records")
    return TextFile(pa.concat_tables(parts).combine_chunks(), list(names), unused)


def checked_record(
    place: str, given: Any, templates: Fields = USUAL, *, need_answers: bool = False
) -> Record:
    try:
        bare = None
        if isinstance(given, str):
            question, steps, answer = _parts_of_line(given, need_answers)
        elif isinstance(given, dict):
            if place.endswith("record 1") and all(isinstance(v, dict) for v in given.values()):
                raise InputError("it has an object for each column: save it with orient='records'")
            question, steps, answer = _parts_of_object(fields := RecordFields(given, templates))
            bare = fields.bare_question()
        else:
            raise InputError(f"a record is an object with {', '.join(PARTS)}")
        if not question or (need_answers and not answer.strip(", ")):
            part = "answer" if question else "question"
            advice = f". {how_to_name(part, given)}" if isinstance(given, dict) else ""
            raise InputError(f"it has no {part}{advice}")
        if MARK in answer:
            raise InputError(f"its answer holds {MARK}, which is what marks an answer's start")
        if len(question) + sum(map(len, steps)) + len(answer) > MOST_LETTERS:
            raise InputError(f"it is longer than the limit of {MOST_LETTERS:,} letters")
        if len(steps) > MOST_STEPS:
            raise InputError(f"it has more than the limit of {MOST_STEPS:,} steps")
        return Record(question, steps, answer, place, bare)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _parts_of_object(fields: RecordFields) -> tuple[str, list[str], str]:
    question, steps, answer = fields.question(), fields.steps(), fields.answer()
    if not answer and steps:  # a worked solution may end in its answer
        answer = (
            "\n".join(steps) if any("####" in step for step in steps) else _boxed("\n".join(steps))
        )
        steps = [] if "####" in answer else steps
    if "####" in answer:  # as in OpenAI's GSM8k, where the steps lead up to it
        worked, _, answer = answer.rpartition("####")
        answer = answer.strip().partition("\n")[0]  # some say it again below, in words
        steps = steps or [step.strip() for step in worked.split("\n") if step.strip()]
    return question, steps, answer.strip()


def _boxed(solution: str) -> str:
    """What a solution's last `\\boxed{}` holds, as in the MATH data set."""
    _, box, rest = solution.rpartition("\\boxed")
    if not box:
        return ""
    if not (rest := rest.lstrip()).startswith("{"):
        return re.split(r"[\s$]", rest)[0]
    depth = 0
    for brace in re.finditer(r"(?<!\\)[{}]", rest):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return rest[1 : brace.start()]
    return ""


def _parts_of_line(line: str, need_answers: bool) -> tuple[str, list[str], str]:
    question, bars, rest = line.partition("||")
    if not need_answers and (not bars or "####" not in rest):
        return as_text(line, "question"), [], ""
    if "||" in rest:
        found = next(filter(None, (pattern.search(line) for pattern in BARS)))
        question, rest = line[: found.start()], line[found.end() :]
    steps, mark, answer = rest.replace("\ufeff", "").partition("####")
    if not mark or "||" in answer or re.search(r"\|\|.*####", question):
        raise InputError(f"expected one {LINE}, or a file of JSON with {', '.join(PARTS)}")
    return as_text(question, "question"), steps.split(), answer.strip()


def _unused(record: dict[str, Any], templates: Fields) -> list[str]:
    with suppress(InputError):  # reading it as a record will say so, with its place
        _parts_of_object(fields := RecordFields(record, templates))
        return fields.unused()
    return []


def _warn_of_unread_prose(path: Path, unused: dict[str, Any], templates: Fields) -> None:
    """A passage under a name that we don't know would leave the questions unanswerable."""
    for name, value in unused.items():
        is_prose = isinstance(value, str) and len(value.split()) >= PROSE_WORDS and name != "code"
        if is_prose and templates.question is None:
            warn(
                f"the field {name!r} of {path.name} isn't read. If the model should see it, name "
                f"it in the question's format string, as in '{{{name}}} {{question}}'"
            )


def _require(wanted: set[str], names: Iterable[str]) -> None:
    names = list(names)
    if lacking := wanted - set(map(field_name, names)):
        has = f"Its fields are {', '.join(names)}" if names else f"It has lines of {LINE}"
        raise InputError(f"it has no field {min(lacking)!r}. {has}")
