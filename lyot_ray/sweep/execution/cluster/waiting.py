"""Tells the user which runs wait for a cluster's nodes."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from lyot_ray.sweep.execution.job import Job
from lyot_ray.sweep.planning.capacity import describe

NOTE_SECONDS = 60.0
WHERE_TO_LOOK = "`ray status` shows the nodes that are being set up, and those that failed to start"


@dataclass
class Waiting:
    note: Callable[[str], None]
    _since: dict[str, float] = field(default_factory=dict)
    _next_note: float = 0.0

    def update(self, unplaced: Mapping[str, Job]) -> None:
        now = time.monotonic()
        self._since = {run_id: self._since.get(run_id, now) for run_id in unplaced}
        late = {run: now - t for run, t in self._since.items() if now - t > NOTE_SECONDS / 2}
        if late and now >= self._next_note:
            self._next_note, job = now + NOTE_SECONDS, unplaced[next(iter(late))]
            self.note(
                f"{len(late)} run(s) have waited {max(late.values()):.0f} s for a node with "
                f"{describe(job.resources)} free; {WHERE_TO_LOOK}. They fail if no run gets a "
                f"node within {job.wait_seconds:g} s."
            )
