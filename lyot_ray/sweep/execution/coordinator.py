"""The channel from the driver to the workers, which crosses nodes."""

import math
import time

from lyot_ray.records import Outcome, Status

SILENT_AFTER_SECONDS = 5.0


def is_called_off(request: Outcome | None) -> bool:
    """Whether a worker shouldn't even start. Any other request needs one to carry it out."""
    return request is not None and (request.is_urgent or request.status is Status.FAILED)


class Coordinator:
    """A Ray actor's state: which runs should stop, and which have a worker."""

    def __init__(self) -> None:
        self.stops: dict[str, Outcome] = {}
        self.spared: set[str] = set()
        self.last_heard: dict[str, float] = {}
        self.last_heard_any = -math.inf

    def new_turn(self, run_id: str) -> None:
        """Nothing that was said in the run's last turn applies to this one."""
        self.leave(run_id)
        self.stops.pop(run_id, None)
        self.spared.discard(run_id)

    def stop(self, run_id: str, outcome: Outcome) -> None:
        if is_called_off(outcome) or run_id not in self.stops:
            self.stops[run_id] = outcome

    def spare(self, run_id: str) -> None:
        self.spared.add(run_id)

    def stop_request(self, run_id: str) -> Outcome | None:
        return self.stops.get(run_id)

    def check_in(self, run_id: str) -> tuple[bool, Outcome | None]:
        """Whether the run may train on while it is flat, and whether it should stop."""
        self.last_heard_any = self.last_heard[run_id] = time.monotonic()
        return run_id in self.spared, self.stops.get(run_id)

    def leave(self, run_id: str) -> None:
        self.last_heard.pop(run_id, None)

    def placed(self) -> set[str]:
        """The runs that have a live worker."""
        recently = time.monotonic() - SILENT_AFTER_SECONDS
        return {run_id for run_id, heard in self.last_heard.items() if heard > recently}

    def had_a_worker_within(self, seconds: float) -> bool:
        return time.monotonic() - self.last_heard_any < seconds
