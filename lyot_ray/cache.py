"""What is slow to make, or takes a network: made once, and kept in the sweep for its workers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

IN_MEMORY: dict[str, bytes] = {}
"""What this process has made or read. A key has the hash of all that went into its content."""
_folders: list[Any] = []


@contextmanager
def cached_in(*folders: Any) -> Iterator[None]:
    before = len(_folders)
    _folders.extend(folders)
    try:
        yield
    finally:
        del _folders[before:]


def read_or_make(key: str, make: Callable[[], bytes]) -> bytes:
    copies = (file.read() for folder in _folders if (file := folder / key).exists())
    return next(copies, None) or make()


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """The result of `read_or_make`, kept in memory, for content that is small enough."""
    if key not in IN_MEMORY:
        IN_MEMORY[key] = read_or_make(key, make)
    return IN_MEMORY[key]
