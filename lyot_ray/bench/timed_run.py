"""A recorded run that ends on time, and where that time went."""

import tempfile
import time
from dataclasses import dataclass

from lyot_ray.config.run_config import RunConfig
from lyot_ray.records import Outcome, Score, Status
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location
from lyot_ray.sweep.planning.rows import new_row
from lyot_ray.training.run import Observer, execute
from lyot_ray.training.state import RunState


@dataclass
class TimedRun(Observer):
    """A run that ends with the first epoch after `deadline`, by `time.monotonic`."""

    deadline: float

    def started(self, state: RunState) -> None:
        self.state, self._started = state, time.monotonic()

    def early_ending(self, state: RunState) -> None:
        """A timed run never stalls."""

    def stop_request(self) -> Outcome | None:
        is_late = time.monotonic() > self.deadline
        return Outcome(Status.PRUNED, "its time is up") if is_late else None

    def tested(self, scores: dict[str, Score]) -> None:
        self.seconds, self.test_acc = time.monotonic() - self._started, scores["test/acc"].value

    @property
    def checkpoint_share(self) -> float:
        return self.state.checkpoint_seconds / self.seconds

    @property
    def table_share(self) -> float:
        """All else that isn't training or scoring, which is mostly writing the store's tables."""
        return 1 - self.state.train_seconds / self.seconds - self.checkpoint_share


def train_for(seconds: float, config: RunConfig, device: str) -> TimedRun:
    """The store is a temporary folder in the current one, since the disk is part of the figure."""
    run = TimedRun(time.monotonic() + seconds)
    with tempfile.TemporaryDirectory(prefix=".lyot-bench-", dir=".") as results:
        folder = SweepFolder(Location.parse(results), "bench")
        execute(config, folder, new_row(config, folder.name, "timed", {}), run, device)
    return run
