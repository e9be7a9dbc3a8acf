"""When to save. On a GPU, a large model's checkpoint takes longer than its epoch."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

SHARE = 0.04
"""We promise a twentieth, and one save may take longer than the one before."""
FREE_SECONDS = 1.0
"""What saving may take however short the run, so that a quick one keeps every epoch."""
PARTWAY_SECONDS = 300.0


@dataclass
class CheckpointPace:
    """`every` so many epochs, or at None as often as keeps saving under `SHARE` of the time."""

    every: int | None
    clock: Callable[[], float] = time.monotonic

    def __post_init__(self) -> None:
        self._started, self.spent, self._last = self.clock(), 0.0, 0.0
        self._saved_at = self._started

    def is_due(self, epoch: int) -> bool:
        if self.every is not None:
            return epoch % self.every == 0
        allowed = max(FREE_SECONDS, SHARE * (self.clock() - self._started))
        return self.spent + 2 * self._last <= allowed  # this one, and the one at the run's end

    def is_due_within_an_epoch(self) -> bool:
        return self.clock() - self._saved_at >= max(PARTWAY_SECONDS, self._last / SHARE)

    @contextmanager
    def saving(self) -> Iterator[None]:
        started = self.clock()
        yield
        self._last = self.clock() - started
        self.spent, self._saved_at = self.spent + self._last, started + self._last
