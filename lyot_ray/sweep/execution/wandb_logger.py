"""A run's copy in W&B. The store is the record, so nothing here may fail training."""

import json
import os
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lyot_ray.config.run_config import LoggingConfig, RunConfig
from lyot_ray.errors import describe_error, warn
from lyot_ray.records import EpochRecord, Outcome, Score, Status
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.reading import read_runs
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.execution.wandb_settings import FOLDERS_PROJECT, offline_note

CONNECT_SECONDS = 30
FINISH_SECONDS = 60
FAILURES = (Exception, SystemExit)
"""`wandb.teardown` exits if its service has failed."""


def mode_of(config: RunConfig) -> str:
    """`online`, `offline` or `off`. The driver has put what W&B itself would do in WANDB_MODE."""
    mode = os.getenv("WANDB_MODE", "offline")
    if config.logging.wandb == "off" or mode == "disabled":
        return "off"
    return "online" if mode == "online" and config.logging.wandb == "auto" else "offline"


class WandbLogger:
    def __init__(self, config: RunConfig, folder: SweepFolder, row: RunRow, enabled: bool) -> None:
        self.config, self.folder, self.row = config, folder, row
        self.mode = mode_of(config) if enabled else "off"
        self.run: Any = None
        self.next_step = 0

    def open(self) -> str | None:
        """Start the W&B run, or take up the one that the store names. Returns its id."""
        stored = read_runs(self.folder, self.row.run_id)
        known_id = stored[0].wandb_run_id if stored else None
        wandb_id = known_id or self._new_id()
        if self.mode == "online":
            try:
                return self._start_online(wandb_id)
            except FAILURES as error:  # this node may lack the route that the driver's has
                warn(offline_note(error))
        if self.mode != "off":
            with self._forgiven():
                return self._start("offline", wandb_id)
        return known_id

    def catch_up(self, warmup: dict[str, Score], history: Sequence[EpochRecord]) -> None:
        """Log each epoch that W&B doesn't have yet."""
        if not self.run:
            return
        with self._forgiven():
            for record in (EpochRecord(0, 0, 0, warmup), *history):
                if record.scores and record.step >= self.next_step:
                    values = {name: score.value for name, score in record.scores.items()}
                    values.update(epoch=record.epoch, stage=record.stage)
                    self.run.log(values, step=record.step, commit=True)
                    self.next_step = record.step + 1

    def summarize(self, scores: dict[str, Score]) -> None:
        if self.run:
            with self._forgiven():
                self.run.summary.update({name: score.value for name, score in scores.items()})

    def close(self, outcome: Outcome) -> None:
        if self.run:
            # Online, finishing retries for as long as the network is down.
            closing = threading.Thread(target=self._finish, args=(outcome,), daemon=True)
            closing.start()
            closing.join(FINISH_SECONDS)

    def _new_id(self) -> str:
        return f"{self.row.run_id}-{uuid.uuid4().hex[:6]}"

    def _start_online(self, wandb_id: str) -> str:
        """A server never takes a deleted run's id again, so that run is replayed as a new one."""
        try:
            return self._start("online", wandb_id)
        except Exception as error:
            if "deleted" not in str(error):
                raise
        new_id = self._start("online", self._new_id())
        warn(f"W&B's run {wandb_id} was deleted, so it goes up again as {new_id}")
        return new_id

    def _start(self, mode: str, wandb_id: str) -> str:
        import wandb

        wandb.teardown()  # an attempt that failed would still hold the id
        on_s3 = self.folder.results.on_s3
        home = Path(tempfile.gettempdir(), "lyot-ray") if on_s3 else Path(self.folder.root.path)
        (home / "wandb").mkdir(parents=True, exist_ok=True)
        # Offline runs can't be resumed, so an earlier part gives way to a replay of the whole.
        for earlier in home.glob(f"wandb/offline-run-*-{wandb_id}"):
            shutil.rmtree(earlier)
        self.mode = mode
        self.run = wandb.init(
            id=wandb_id,
            name=f"{self.row.arm} seed {self.row.seed}",
            project=self._project(),
            group=self.folder.name,
            config={**json.loads(self.row.config), "arm": self.row.arm, "run_id": self.row.run_id},
            dir=home,
            resume="allow" if mode == "online" else None,
            settings=self._settings(mode),
        )
        self.next_step = self.run.step if mode == "online" else 0
        return wandb_id

    def _project(self) -> str:
        named = self.config.logging.wandb_project
        if named == LoggingConfig().wandb_project:
            named = os.getenv(FOLDERS_PROJECT, named)
        return os.getenv("WANDB_PROJECT", named)

    def _finish(self, outcome: Outcome) -> None:
        with self._forgiven():
            run, local = self.run, Path(self.run.dir).parent
            run.summary.update({"status": outcome.status.value, "reason": outcome.reason})
            run.finish(exit_code=int(outcome.status is Status.FAILED))
            if self.mode == "offline" and self.folder.results.on_s3:
                name = f"run-{run.id}.wandb"
                copy = self.folder.root / "wandb" / f"offline-run-{run.id}" / name
                self.folder.put(copy, (local / name).read_bytes())
                shutil.rmtree(local)

    def _settings(self, mode: Any) -> Any:
        import wandb

        return wandb.Settings(
            mode=mode,
            silent=True,
            console="off",
            init_timeout=CONNECT_SECONDS,
            disable_git=True,
            x_disable_meta=True,
            x_disable_stats=mode != "online",
        )

    @contextmanager
    def _forgiven(self) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            warn(f"W&B failed, and training goes on: {describe_error(error)}")
