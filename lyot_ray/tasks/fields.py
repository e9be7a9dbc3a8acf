"""Which of a record's fields hold its question, its steps and its answer."""

import ast
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import cache, lru_cache
from itertools import takewhile
from string import Formatter, ascii_uppercase
from typing import Any, Self

from pydantic import ValidationError, field_validator

from lyot_ray.errors import InputError, unknown
from lyot_ray.settings import Config
from lyot_ray.tasks.file_formats import field_name

USUAL_NAMES = {
    "context": (
        "instruction",
        "context",
        "passage",
        "paragraph",
        "article",
        "story",
        "theory",
        "facts",
        "body",
    ),
    "question": ("question", "prompt", "problem", "query"),
    "input": ("input",),
    "options": ("options", "choices"),
    "steps": (
        "steps",
        "cot",
        "chain_of_thought",
        "solution",
        "explanation",
        "rationale",
        "reasoning",
    ),
    "answer": ("answer", "final_answer", "answerkey", "correct", "target", "output", "label"),
}
"""The usual field names for each kind of content.

A prompt has all of a record's context. Of each other kind, its first field counts.
"""
PARTS = ("question", "steps", "answer")

QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*" """.strip()
PRINTED_LIST = re.compile(rf"\[\s*(?:(?:{QUOTED})\s*(?:,\s*)?)*\]")
PRINTED_ITEM = re.compile(rf"""['"](\w+)['"]: (?:array\()?({PRINTED_LIST.pattern})""")
BETWEEN_STEPS = re.compile(r"\r\n?|\n|(?<=>>) +(?=<<)")
LABELLED_OPTION = re.compile(r"\(?([A-Za-z])\s?[).:]")


class Fields(Config):
    """A format string for each part, such as "{Body} {Question}". None takes the usual names."""

    question: str | None = None
    steps: str | None = None
    answer: str | None = None

    @field_validator(*PARTS)
    @classmethod
    def _names_a_field(cls, template: str | None) -> str | None:
        if template and not _names_in(template):
            raise ValueError(f"write a field's name in braces, as in {{{template}}}")
        return template

    @classmethod
    def of(cls, given: Mapping[str, str] | None) -> Self:
        for part in given or {}:
            if part not in PARTS:
                raise unknown("part of a record", part, PARTS)
        try:
            return cls(**given or {})
        except ValidationError as error:
            problem = error.errors()[0]
            cause = problem["msg"].removeprefix("Value error, ")
            raise InputError(f"the field for the {problem['loc'][0]}: {cause}") from None

    def names(self, parts: Iterable[str] = PARTS) -> set[str]:
        """The fields that those parts' format strings read."""
        return {name for part in parts for name in _names_in(getattr(self, part) or "")}


class RecordFields:
    """One record's fields, whatever their letter case. It notes which of them were read."""

    def __init__(self, record: Mapping[str, Any], templates: Fields) -> None:
        self._record, self._templates = record, templates
        self._keys = _by_plain_name(tuple(record))
        self._used: set[str] = set()
        self._unlabelled: list[Any] = []
        """The options that got their letters here."""

    def question(self) -> str:
        if self._templates.question is not None:
            return as_text(self._filled_in(self._templates.question), "question")
        asked = [as_text(self._usual(kind), "question") for kind in ("question", "input")]
        names = (name for name in USUAL_NAMES["context"] if name in self._keys)
        context = {name: _joined(self._value(name), name) for name in names}
        if not any(asked) and not context.get("instruction"):  # only an instruction can stand alone
            return ""
        question = " ".join(filter(None, [*context.values(), *asked]))
        return "\n".join([question, *self._options()])

    def bare_question(self) -> str | None:
        """The question's fields without their format string, so that no wording hides a repeat."""
        if not (template := self._templates.question):
            return None
        paths = (path for _, path in _pieces(template) if path)
        return " ".join(_joined(_unprinted(self._nested(path)), path[0]) for path in paths)

    def steps(self) -> list[str]:
        template = self._templates.steps
        given = _unprinted(self._usual("steps") if template is None else self._filled_in(template))
        if not isinstance(given, list):
            text = as_text(given, "steps")
            is_a_count = template is None and text.isdecimal()
            given = [] if is_a_count else BETWEEN_STEPS.split(text)
        return [text for step in given if (text := as_text(step, "step"))]

    def answer(self) -> str:
        """The record's answer. Call `question` first, as an answer may be an option's number."""
        if (template := self._templates.answer) is not None:
            return as_text(self._filled_in(template), "answer")
        name = next((name for name in USUAL_NAMES["answer"] if name in self._keys), "")
        answer = as_text(given := self._value(name), "answer")
        if not self._unlabelled or not answer.isdecimal():
            return answer
        is_an_options_text = any(
            type(each) is type(given) and each == given for each in self._unlabelled
        )
        if not is_an_options_text and int(answer) < len(self._unlabelled):
            return ascii_uppercase[int(answer)]
        if answer not in map(str, self._unlabelled):
            raise InputError(f"its answer {answer} is none of its options, counted from 0")
        return answer

    def _options(self) -> list[str]:
        """A line for each option. Options that have no label get the letters from A on."""
        given = _by_label(_unprinted(self._usual("options")))
        if given is None:
            given = self._option_columns()
        if isinstance(given, dict):
            return [f"{label}) {as_text(text, 'option')}" for label, text in given.items()]
        if not isinstance(given, list):
            return [] if given is None else [as_text(given, "options")]
        options = [as_text(each, "option") for each in given]
        labels = "".join(found[1] for each in options if (found := LABELLED_OPTION.match(each)))
        if labels.upper() == ascii_uppercase[: len(options)] or len(options) > len(ascii_uppercase):
            return options
        self._unlabelled = given
        return [f"{label}) {text}" for label, text in zip(ascii_uppercase, options, strict=False)]

    def _option_columns(self) -> dict[str, Any] | None:
        """Fields named A, B and so on are options, unless the answer shows them to be operands."""
        labels = list(takewhile(self._record.__contains__, ascii_uppercase))
        if len(labels) < 2 or self.answer() not in ("", *labels):
            return None
        options = {label: self._value(label.lower()) for label in labels}
        return {label: text for label, text in options.items() if text is not None}

    def unused(self) -> list[str]:
        return [key for key in self._record if key and key not in self._used]

    def _usual(self, kind: str) -> Any:
        for name in USUAL_NAMES[kind]:
            if name in self._keys and (value := self._value(name)) not in (None, ""):
                return value
        return None

    def _value(self, name: str) -> Any:
        if name not in self._keys:
            return None
        self._used.add(key := self._keys[name])
        return self._record[key]

    def _filled_in(self, template: str) -> Any:
        """A format string that is just one field gives that field as it is, even a list."""
        pieces = _pieces(template)
        values = [self._nested(path) if path else None for _, path in pieces]
        if len(pieces) == 1 and not pieces[0][0]:
            return values[0]
        if all(value in (None, "") for value in values):
            return None
        pairs = zip(pieces, values, strict=True)
        return "".join(
            text + _joined(_unprinted(value), ".".join(path), "\n") for (text, path), value in pairs
        )

    def _nested(self, path: tuple[str, ...]) -> Any:
        """A path leads through the record's own lists and objects, and to no Python attribute."""
        value = self._value(path[0])
        for key in path[1:]:
            value = _unprinted(value)
            if isinstance(value, str):  # a CSV's cell may hold any JSON
                with suppress(ValueError):
                    value = json.loads(value)
            if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
                value = value[int(key)]
            elif isinstance(value, dict) and key in (keys := _by_plain_name(tuple(value))):
                value = value[keys[key]]
            elif value is not None:
                raise InputError(f"its field {path[0]} has no part {key!r}")
        return value


def how_to_name(part: str, fields: Iterable[str]) -> str:
    """The end of a refusal, for a record or a file in which that part wasn't found."""
    return (
        f"Its fields are {', '.join(filter(None, fields))}. If one holds the {part}, name it with "
        f"Texts(fields={{{part!r}: '{{FIELD}}'}}), or for eval, predict and audit with "
        f"--field '{part}={{FIELD}}'"
    )


def as_text(value: Any, role: str) -> str:
    if isinstance(value, Decimal):
        value = f"{value.normalize():f}"
    if isinstance(value, float) and value.is_integer():  # as a table saves a column of numbers
        value = int(value)
    if type(value) not in (str, int, float, bool, type(None)) or value != value:
        raise InputError(f"its {role} is {str(value)[:40]}, and not text")
    text = "" if value is None else str(value)
    return text.replace("\r\n", "\n").replace("\ufeff", "").strip()


def _joined(value: Any, field: str, between: str = " ") -> str:
    items = value if isinstance(value, list) else [value]
    return between.join(as_text(item, f"field {field}") for item in items)


def _by_label(options: Any) -> Any:
    """ARC has a list of labels beside a list of texts, and others an object for each option."""
    if isinstance(options, str) and options.startswith("{"):  # as a CSV's cell has them
        options = {key: _unprinted(own) for key, own in PRINTED_ITEM.findall(options)} or options
    if isinstance(options, list) and options and all(isinstance(each, dict) for each in options):
        options = {key: [each.get(key) for each in options] for key in ("label", "text")}
    if isinstance(options, dict) and {"label", "text"} <= options.keys():
        return dict(zip(options["label"], options["text"], strict=False))
    return options


def _unprinted(value: Any) -> Any:
    """A CSV's cell holds a list of texts as JSON, Python or NumPy prints one."""
    if not isinstance(value, str) or not PRINTED_LIST.fullmatch(value):
        return value
    with suppress(ValueError):
        return json.loads(value)
    with suppress(SyntaxError, ValueError):
        return [ast.literal_eval(each) for each in re.findall(QUOTED, value)]
    return value


@lru_cache(maxsize=256)
def _by_plain_name(keys: tuple[str, ...]) -> dict[str, str]:
    """Keys by plain name. Of two that differ only in case, the one that is plain already counts."""
    in_order = sorted(keys, key=lambda key: key == field_name(key))
    return {field_name(key): key for key in in_order}


@cache
def _pieces(template: str) -> list[tuple[str, tuple[str, ...]]]:
    """Each literal text, with the path of the field that follows it."""
    pieces = []
    for text, field, options, conversion in Formatter().parse(template):
        if field == "" or options or conversion:
            raise ValueError(f"in {template}, braces may hold only a field's name")
        path = re.findall(r"[^.\[\]]+", field or "")
        pieces.append((text, tuple(map(field_name, path))))
    return pieces


def _names_in(template: str) -> list[str]:
    return [path[0] for _, path in _pieces(template) if path]
