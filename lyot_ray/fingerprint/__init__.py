"""Hashes of what a user brings, code or files, so that a changed one can't pass for the old."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from lyot_ray.fingerprint.values import DIGITS, Hasher
from lyot_ray.fingerprint.values import short_hash as short_hash


@dataclass(frozen=True)
class Fingerprint:
    """A class's hash, and the environment variables that went into it."""

    digest: str
    environment: dict[str, str]


FIXED: dict[type, Fingerprint] = {}
"""The fingerprints of the classes from another process, whose source this process lacks."""
_remembered: list[dict[type, Fingerprint]] = []
_before_training: dict[str, str] = {}
"""A class's digest before training, by its digest since it wrote to its own caches or logs."""


@contextmanager
def each_class_hashed_once() -> Iterator[None]:
    """Keep each class's first hash throughout a command that trains.

    Nothing that a class does to itself may rename its runs.
    """
    _remembered.append({})
    try:
        yield
    finally:
        for kind, before in _remembered.pop().items():
            _before_training[_as_it_is(kind).digest] = before.digest


def class_fingerprint(kind: type) -> Fingerprint:
    known = _remembered[-1] if _remembered else {}
    if kind not in FIXED and kind not in known:
        now = _as_it_is(kind)
        known[kind] = replace(now, digest=_before_training.get(now.digest, now.digest))
    return FIXED.get(kind) or known[kind]


def _as_it_is(kind: type) -> Fingerprint:
    hasher = Hasher(kind)
    code, environment = hasher.digest(kind), hasher.environment()
    return Fingerprint(short_hash([code, environment]), environment)


def file_fingerprint(path: Path) -> str:
    status = path.stat()
    return _content_hash(path, status.st_size, status.st_mtime_ns)


@cache
def _content_hash(path: Path, size: int, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGITS]
