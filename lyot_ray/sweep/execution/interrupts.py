"""Turns Ctrl-C and SIGTERM into a request that the driver can act on in good order."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

NAMES: dict[int, str] = {signal.SIGINT: "Ctrl-C", signal.SIGTERM: "SIGTERM"}
ECHO_SECONDS = 1.0
"""`timeout` signals a process and then its group, so one request can arrive twice."""


@contextmanager
def children_deaf() -> Iterator[None]:
    """Processes that start in here never get SIGTERM, and nor do their own children.

    `timeout` and Slurm send it to all of a job's processes, and an orderly stop needs Ray alive.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Interruption:
    def __init__(self, claim_lost: threading.Event) -> None:
        self.claim_lost = claim_lost
        self._signal: str | None = None
        self._heard_at = 0.0

    @property
    def reason(self) -> str | None:
        if self.claim_lost.is_set():
            return "another driver took the sweep over"
        return f"stopped by {self._signal}" if self._signal else None

    def force(self) -> None:
        """Note a `KeyboardInterrupt` that came from elsewhere."""
        self._signal = self._signal or NAMES[signal.SIGINT]

    @contextmanager
    def listening(self) -> Iterator[None]:
        """The first signal is a request. A second one raises `KeyboardInterrupt`."""
        before = {number: signal.signal(number, self._receive) for number in NAMES}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if not self._signal:
            self._signal, self._heard_at = NAMES[number], time.monotonic()
        elif time.monotonic() > self._heard_at + ECHO_SECONDS:
            raise KeyboardInterrupt
