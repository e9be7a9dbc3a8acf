"""The channel from the driver to the workers, which crosses nodes."""

import math
import time

from lyot_ray.records import Outcome

SILENT_AFTER_SECONDS = 5.0


class Coordinator:
    """A Ray actor's state: who should stop, and whose turn it is to train.

    Turns let a machine start one more trial than it has cores for. That trial does its imports
    while the others train, and takes over the moment that one of them ends. Turns go in the
    planned order, and not to whichever trial happens to be ready first.
    """

    def __init__(self, turns: int) -> None:
        self.turns = turns
        self.line: list[str] = []
        self.stops: dict[str, Outcome] = {}
        self.stop_for_all: Outcome | None = None
        self.last_heard: dict[str, float] = {}
        self.last_heard_any = -math.inf

    def line_up(self, run_id: str) -> None:
        if run_id not in self.line:
            self.line.append(run_id)

    def stop(self, run_id: str, outcome: Outcome) -> None:
        self.stops.setdefault(run_id, outcome)

    def stop_all(self, outcome: Outcome) -> None:
        self.stop_for_all = outcome

    def stop_request(self, run_id: str) -> Outcome | None:
        return self.stop_for_all or self.stops.get(run_id)

    def check_in(self, run_id: str) -> tuple[bool, Outcome | None]:
        """Whether the run may train, and whether it should stop."""
        self.last_heard_any = self.last_heard[run_id] = time.monotonic()
        self.line_up(run_id)  # a worker that Train restarts may have left
        return run_id in self.line[: self.turns], self.stop_request(run_id)

    def leave(self, run_id: str) -> None:
        self.line = [other for other in self.line if other != run_id]
        self.last_heard.pop(run_id, None)

    def placed(self) -> set[str]:
        """The runs that have a live worker."""
        recently = time.monotonic() - SILENT_AFTER_SECONDS
        return {run_id for run_id, heard in self.last_heard.items() if heard > recently}

    def had_a_worker_within(self, seconds: float) -> bool:
        return time.monotonic() - self.last_heard_any < seconds
