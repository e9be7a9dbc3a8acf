"""Turns Ctrl-C and SIGTERM into a request that the driver can act on in good order."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

NAMES: dict[int, str] = {signal.SIGINT: "Ctrl-C", signal.SIGTERM: "SIGTERM"}


class Interruption:
    def __init__(self, claim_lost: threading.Event) -> None:
        self.claim_lost = claim_lost
        self._signal: str | None = None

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
        if self._signal:
            raise KeyboardInterrupt
        self._signal = NAMES[number]
