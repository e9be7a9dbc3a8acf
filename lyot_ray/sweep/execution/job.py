"""What a trial and its workers are told."""

import base64
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.schema import RunRow


@dataclass(frozen=True)
class Job:
    """The config travels as JSON in `row`, so only workers load the classes that it names."""

    folder: SweepFolder
    row: RunRow
    shipped_files: dict[str, str]
    workers: int
    resources: dict[str, float]
    coordinator_name: str
    scratch: str
    wait_seconds: float
    on_cluster: bool
    marker: str | None
    """A file in the sweep's folder, which a cluster's node must see."""
    siblings: Sequence[str] | None
    """The runs whose checkpoints may serve this run, or None where the sweep shares nothing."""
    followers: Sequence[RunRow]

    @property
    def coordinator(self) -> Any:
        return _coordinator(self.coordinator_name)

    def packed(self) -> str:
        """The job as opaque text, since Tune copies, flattens and logs all of a trial's config."""
        return base64.b64encode(pickle.dumps(self)).decode()

    @staticmethod
    def unpacked(text: str) -> "Job":
        job: Job = pickle.loads(base64.b64decode(text))
        return job


@cache
def _coordinator(name: str) -> Any:
    import ray

    return ray.get_actor(name)
