"""The channel between the driver and the workers, which crosses nodes."""

import math
import time

from lyot_ray.records import Outcome, Status

SILENT_AFTER_SECONDS = 5.0


def is_called_off(request: Outcome | None) -> bool:
    """Whether a worker shouldn't even start. Any other request needs one to carry it out."""
    return request is not None and (request.is_urgent or request.status is Status.FAILED)


class Coordinator:
    """A Ray actor: it holds the requests for each run, and what each worker last said."""

    def __init__(self) -> None:
        self.requests: dict[str, Outcome] = {}
        self.heard: dict[str, tuple[float, str]] = {}
        self.last_heard = -math.inf

    def new_turn(self, run_id: str) -> None:
        self.requests.pop(run_id, None)
        self.heard.pop(run_id, None)

    def stop(self, run_id: str, request: Outcome) -> None:
        """Ask a run to stop.

        A worker that fails calls this too, so that Train doesn't restart it.
        """
        if not is_called_off(self.requests.get(run_id)):
            self.requests[run_id] = request

    def request(self, run_id: str) -> Outcome | None:
        return self.requests.get(run_id)

    def check_in(self, run_id: str, activity: str) -> Outcome | None:
        self.last_heard = time.monotonic()
        self.heard[run_id] = self.last_heard, activity
        return self.requests.get(run_id)

    def activities(self) -> dict[str, str]:
        """The activity of each run that has a live worker."""
        recently = time.monotonic() - SILENT_AFTER_SECONDS
        self.heard = {run_id: each for run_id, each in self.heard.items() if each[0] > recently}
        return {run_id: activity for run_id, (_, activity) in self.heard.items()}

    def had_a_worker_within(self, seconds: float) -> bool:
        return time.monotonic() - self.last_heard < seconds
