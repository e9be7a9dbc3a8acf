"""The error for bad input, which the command line prints as one line."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The user asked for something that can't be done. The message names the cause."""


def unknown(kind: str, given: str, known: Iterable[str]) -> InputError:
    """The error for a name that doesn't exist, with the nearest one that does."""
    names = sorted(known)
    if nearest := get_close_matches(given, names, n=1):
        return InputError(f"unknown {kind} {given!r}; did you mean {nearest[0]!r}?")
    return InputError(f"unknown {kind} {given!r}; choose from: {', '.join(names) or '(none)'}")
