"""Tells the user which runs wait for a cluster's nodes, and why none comes."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import ray

from lyot_ray.sweep.cluster.autoscaler import launch_failure
from lyot_ray.sweep.cluster.capacity import describe
from lyot_ray.sweep.execution.job import Job

NOTE_SECONDS = 60.0


@dataclass
class Waiting:
    note: Callable[[str], None]
    _since: dict[str, float] = field(default_factory=dict)
    _next_note: float = 0.0
    _refusal: str | None = None

    def update(self, unplaced: Mapping[str, Job]) -> None:
        now = time.monotonic()
        self._since = {run_id: self._since.get(run_id, now) for run_id in unplaced}
        if not unplaced:
            self._refusal = None
            return
        had_none, reason = self._refusal is None, self.reason()  # Ray doesn't keep it for long
        if had_none and reason:
            self._next_note = now
        late = {run: now - t for run, t in self._since.items() if now - t > NOTE_SECONDS / 2}
        if late and now >= self._next_note:
            self._next_note, job = now + NOTE_SECONDS, unplaced[next(iter(late))]
            self.note(
                f"{len(late)} run(s) have waited {max(late.values()):.0f} s for a node with "
                f"{describe(job.resources)} free{reason}. They fail if no run gets a node "
                f"within {job.wait_seconds:g} s."
            )

    def reason(self) -> str:
        """The end of a sentence, which is empty unless the autoscaler has failed."""
        with suppress(ray.exceptions.RayError):
            self._refusal = launch_failure() or self._refusal
        return f"; the autoscaler says: {self._refusal.rstrip('.')}" if self._refusal else ""
