"""The channel from the driver to the workers, which crosses nodes."""

import math
import time

from lyot_ray.records import Outcome, Status

SILENT_AFTER_SECONDS = 5.0


def is_called_off(request: Outcome | None) -> bool:
    """Whether a worker shouldn't even start. Any other request needs one to carry it out."""
    return request is not None and (request.is_urgent or request.status is Status.FAILED)


class Coordinator:
    """A Ray actor's state: who should stop, and who has a place to train in.

    A machine starts one more trial than it has places for. That trial does its imports while the
    others train, and takes over the moment that one of them ends. Places go in the driver's
    order, and not to whichever trial happens to be ready first.
    """

    def __init__(self, places: int) -> None:
        self.places = places
        self.line: list[str] = []
        self.stops: dict[str, Outcome] = {}
        self.spared: set[str] = set()
        self.last_heard: dict[str, float] = {}
        self.last_heard_any = -math.inf

    def line_up(self, run_id: str) -> None:
        """For a new turn, to which nothing that was said in the last applies."""
        self.leave(run_id)
        self.line.append(run_id)
        self.stops.pop(run_id, None)
        self.spared.discard(run_id)

    def stop(self, run_id: str, outcome: Outcome) -> None:
        if is_called_off(outcome) or run_id not in self.stops:
            self.stops[run_id] = outcome

    def spare(self, run_id: str) -> None:
        self.spared.add(run_id)

    def stop_request(self, run_id: str) -> Outcome | None:
        return self.stops.get(run_id)

    def check_in(self, run_id: str) -> tuple[bool, bool, Outcome | None]:
        """Whether the run may train, whether it may even while flat, and whether it should stop."""
        self.last_heard_any = self.last_heard[run_id] = time.monotonic()
        if run_id not in self.line:  # a worker that Train restarts may have left
            self.line.append(run_id)
        return run_id in self.line[: self.places], run_id in self.spared, self.stops.get(run_id)

    def leave(self, run_id: str) -> None:
        self.line = [other for other in self.line if other != run_id]
        self.last_heard.pop(run_id, None)

    def placed(self) -> set[str]:
        """The runs that have a live worker."""
        recently = time.monotonic() - SILENT_AFTER_SECONDS
        return {run_id for run_id, heard in self.last_heard.items() if heard > recently}

    def had_a_worker_within(self, seconds: float) -> bool:
        return time.monotonic() - self.last_heard_any < seconds
