"""Hashes of what a user brings, code or files, so that a changed one can't pass for the old."""

import hashlib
from functools import cache
from pathlib import Path

from lyot_ray.fingerprint.source import DIGITS, short_hash, source_of
from lyot_ray.fingerprint.values import UsedValues

PINNED: dict[type, str] = {}
"""The hashes of classes that came from another process, whose source and values this one lacks."""


def file_fingerprint(path: Path) -> str:
    status = path.stat()
    return _content_hash(path, status.st_size, status.st_mtime_ns)


@cache
def _content_hash(path: Path, size: int, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGITS]


def class_fingerprint(kind: type) -> str:
    """A hash of a class's source, and of each value that it uses which the source doesn't give."""
    if kind in PINNED:
        return PINNED[kind]
    digest, values = source_of(kind).digest, UsedValues(kind).beyond_source
    return short_hash([digest, values]) if values else digest
