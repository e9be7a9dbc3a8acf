"""The error for bad input and our warning, which the command line prints as one line each."""

import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from lyot_ray.fingerprint.code import is_library_file


class InputError(ValueError):
    """The user asked for something that can't be done. The message names the cause."""


class LyotWarning(UserWarning):
    """The work goes on, but its result may not be what the user takes it for."""


def warn(message: str) -> None:
    warnings.warn(message, LyotWarning, stacklevel=2)


@contextmanager
def warnings_to(listener: Callable[[str], None]) -> Iterator[None]:
    """The listener hears each of our warnings once. Other libraries' are shown as usual."""
    heard, as_python_does = set[str](), warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if category is not LyotWarning:
            as_python_does(message, category, *place, **more)
        elif str(message) not in heard:
            heard.add(str(message))
            listener(str(message))

    with warnings.catch_warnings(action="always", category=LyotWarning):
        warnings.showwarning = show
        yield


@contextmanager
def errors_in(place: object) -> Iterator[None]:
    """Put `place`, such as a file's path, before the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def refuse_lfs_pointer(name: object, start: bytes) -> None:
    """Refuse a file that is only a Git LFS pointer. `start` is the file's first bytes."""
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{name} is only a Git LFS pointer: `git lfs pull` fetches the real file")


def unknown(kind: str, given: str, known: Iterable[str]) -> InputError:
    """The error for a name that doesn't exist, with the nearest one that does."""
    names = sorted(known)
    if nearest := get_close_matches(given, names, n=1):
        return InputError(f"unknown {kind} {given!r}; did you mean {nearest[0]!r}?")
    return InputError(f"unknown {kind} {given!r}; choose from: {', '.join(names) or '(none)'}")


def describe_error(error: BaseException) -> str:
    """An error in one line, after the last place in the user's own code that it passed through."""
    own = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not is_library_file(frame.filename) and not frame.filename.startswith("<string")
    ]
    place = f"{Path(own[-1].filename).name}, line {own[-1].lineno}: " if own else ""
    kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return place + kind + str(error).strip().partition("\n")[0]
