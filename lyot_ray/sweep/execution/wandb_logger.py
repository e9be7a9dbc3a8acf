"""A run's copy in W&B. The store is the record, so nothing here may fail training."""

import json
import netrc
import os
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from lyot_ray.config.run_config import RunConfig
from lyot_ray.records import EpochRecord, Outcome, Score, Status
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.reading import read_runs
from lyot_ray.store.schema import RunRow

CONNECT_SECONDS = 30
FINISH_SECONDS = 60


def wandb_variables() -> dict[str, str]:
    """The driver's W&B settings, with the key from `wandb login` if the variable isn't set."""
    settings = {name: value for name, value in os.environ.items() if name.startswith("WANDB_")}
    host = urlsplit(settings.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    with suppress(OSError, netrc.NetrcParseError):
        if login := netrc.netrc(os.getenv("NETRC")).hosts.get(host):
            settings.setdefault("WANDB_API_KEY", login[2] or "")
    return {"WANDB_ERROR_REPORTING": "false", **settings}


def mode_of(config: RunConfig) -> str:
    """`online`, `offline` or `off`."""
    asked = os.getenv("WANDB_MODE", "online")
    if config.logging.wandb == "off" or asked == "disabled":
        return "off"
    online = config.logging.wandb == "auto" and asked == "online" and os.getenv("WANDB_API_KEY")
    return "online" if online else "offline"


class WandbLogger:
    def __init__(self, config: RunConfig, folder: SweepFolder, row: RunRow, enabled: bool) -> None:
        self.config, self.folder, self.row = config, folder, row
        self.mode = mode_of(config) if enabled else "off"
        self.warnings: list[str] = []
        self.run: Any = None
        self.next_step = 0
        if self.mode != "off":
            with self._forgiven():
                import wandb

                wandb.setup(self._settings("offline"))  # starts W&B's process ahead of the turn

    def open(self) -> str | None:
        """Start the W&B run, or take up the one that the store names. Returns its id."""
        stored = read_runs(self.folder, self.row.run_id)
        known_id = stored[0].wandb_run_id if stored else None
        for mode in {"online": ["online", "offline"], "offline": ["offline"], "off": []}[self.mode]:
            with self._forgiven():
                self._start(mode, known_id or f"{self.row.run_id}-{uuid.uuid4().hex[:6]}")
                return str(self.run.id)
        return known_id

    def catch_up(self, warmup: dict[str, Score], history: Sequence[EpochRecord]) -> None:
        """Log each epoch that W&B doesn't have yet."""
        with self._forgiven():
            for record in (EpochRecord(0, 0, 0, warmup), *history) if self.run else ():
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

    def _start(self, mode: str, wandb_id: str) -> None:
        import wandb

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
            project=os.getenv("WANDB_PROJECT", self.config.logging.wandb_project),
            group=self.folder.name,
            config={**json.loads(self.row.config), "arm": self.row.arm, "run_id": self.row.run_id},
            dir=home,
            resume="allow" if mode == "online" else None,
            settings=self._settings(mode),
        )
        self.next_step = self.run.step if mode == "online" else 0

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
        except Exception as error:
            if (warning := f"W&B failed, and training goes on: {error}") not in self.warnings:
                self.warnings.append(warning)
