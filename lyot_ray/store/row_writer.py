"""Changes a run's row, and is the one place that sets its status."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from lyot_ray.records import Outcome, Status
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.reading import HEARTBEAT_SECONDS
from lyot_ray.store.schema import RunRow


class RowWriter:
    """The writer of one run's row.

    A run's worker holds it while the run trains. Before and after that, the driver may.
    """

    def __init__(self, folder: SweepFolder, row: RunRow) -> None:
        self.folder, self.row = folder, row
        self._writing = threading.Lock()

    def update(self, **columns: Any) -> None:
        with self._writing:
            self.row = replace(self.row, **columns)
            self.folder.write_run(self.row)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Mark the run as running, and keep up a heartbeat.

        By that, readers tell a live run from one whose writer died.
        """
        self.update(status=Status.RUNNING)
        done = threading.Event()
        heart = threading.Thread(target=self._beat, args=(done,), daemon=True)
        heart.start()
        try:
            yield
        finally:
            done.set()
            heart.join()

    def end(self, outcome: Outcome, **columns: Any) -> None:
        self.update(status=outcome.status, reason=outcome.reason, **columns)

    def _beat(self, done: threading.Event) -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):  # the next write by the training thread reports it
                self.update()
