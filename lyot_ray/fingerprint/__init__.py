"""Hashes of what a user brings, code or files, so that a changed one can't pass for the old."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lyot_ray.fingerprint.source import DIGITS, short_hash, source_of
from lyot_ray.fingerprint.values import UsedValues


@dataclass(frozen=True)
class Fingerprint:
    """A class's hash, and the environment variables that went into it."""

    digest: str
    environment: dict[str, str]


FIXED: dict[type, Fingerprint] = {}
"""Of the classes that came from another process, whose source this one lacks."""
_remembered: list[dict[type, Fingerprint]] = []


@contextmanager
def each_class_hashed_once() -> Iterator[None]:
    """For a sweep, whose ids mustn't change when it tries a class or its file is edited."""
    _remembered.append({})
    try:
        yield
    finally:
        _remembered.pop()


def file_fingerprint(path: Path) -> str:
    status = path.stat()
    return _content_hash(path, status.st_size, status.st_mtime_ns)


@cache
def _content_hash(path: Path, size: int, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGITS]


def class_fingerprint(kind: type) -> Fingerprint:
    """Of a class's source, and of each value that it uses which the source doesn't give."""
    known = _remembered[-1] if _remembered else {}
    if kind not in FIXED and kind not in known:
        digest, values = source_of(kind).digest, UsedValues(kind).beyond_source
        environment = {place[1:]: str(value) for place, value in values if place.startswith("$")}
        known[kind] = Fingerprint(short_hash([digest, values]) if values else digest, environment)
    return FIXED.get(kind) or known[kind]
