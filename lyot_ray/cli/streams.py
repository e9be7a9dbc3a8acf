"""Standard output and error, made fit for any text and for a reader that leaves early."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from lyot_ray.cli.output import warn
from lyot_ray.errors import warnings_to


@contextmanager
def command_streams() -> Iterator[None]:
    """A file or a pipe gets UTF-8, and each of our warnings is one line, said once."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
    out, err = _Outliving(sys.stdout), _Outliving(sys.stderr)
    with redirect_stdout(out), redirect_stderr(err), warnings_to(warn):
        try:
            yield
        finally:
            out.flush()


class _Outliving:
    """A stream that outlives its reader.

    When a reader such as `head` has seen enough, the command goes on unheard.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._unless_closed():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._unless_closed():
            self._stream.flush()

    @contextmanager
    def _unless_closed(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
