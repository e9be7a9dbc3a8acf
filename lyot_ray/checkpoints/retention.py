"""A run's checkpoints in the store: saving, restoring, and keeping the disk bounded."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lyot_ray.checkpoints.format import Checkpoint, DamagedCheckpointError, config_in
from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import warn
from lyot_ray.records import EpochRecord, best_epoch
from lyot_ray.store.folder import PARTWAY, SweepFolder, by_epoch
from lyot_ray.store.location import Location

KEEP_NEWEST = 2


def is_milestone(epoch: int, keep_every: int | None) -> bool:
    return keep_every is not None and epoch % keep_every == 0


def kept_epochs(
    epochs: Collection[int], history: Sequence[EpochRecord], forked_at: int = 0
) -> list[int]:
    """The newest two and the best, of those that the history has reached."""
    reached = sorted(epoch for epoch in epochs if epoch <= len(history))
    if not reached:
        return []
    return sorted({*reached[-KEEP_NEWEST:], best_epoch(reached, history, forked_at)})


class RunCheckpoints:
    def __init__(self, folder: SweepFolder, run_id: str) -> None:
        self.folder, self.location = folder, folder.checkpoints(run_id)
        self.partway = self.location / PARTWAY
        self.newest: Location | None = None
        self.best: Location | None = None
        self._milestones: dict[int, bool] = {}

    def load_newest(self) -> Checkpoint | None:
        """The newest that is whole, with a warning for each newer one."""
        for _, file in sorted(by_epoch(self.location).items(), reverse=True):
            try:
                return Checkpoint.read(file)
            except DamagedCheckpointError as error:
                warn(str(error))
        return None

    def write(self, checkpoint: Checkpoint) -> None:
        file = self.location / f"epoch-{len(checkpoint.history):04d}.safetensors"
        checkpoint.write(self.folder, file)
        self.partway.delete()
        self._note(len(checkpoint.history), checkpoint.config)

    def load_partway(self, history: Sequence[EpochRecord]) -> Checkpoint | None:
        """What was saved within the epoch that follows those, if anything was."""
        with suppress(FileNotFoundError, DamagedCheckpointError):
            if len((found := Checkpoint.read(self.partway)).history) == len(history):
                return found
        return None

    def adopt(self, theirs: Checkpoint, config: RunConfig, own: Checkpoint | None = None) -> None:
        """Write another run's checkpoint as this one's. `own` is its newest so far."""
        self.write(
            replace(
                theirs,
                config=config.recorded(),
                train_seconds=own.train_seconds if own else 0.0,
                inherited_steps=theirs.steps - (own.steps - own.inherited_steps if own else 0),
            )
        )

    def keep_only_needed(self, history: Sequence[EpochRecord], forked_at: int = 0) -> None:
        files = by_epoch(self.location)
        kept = kept_epochs(files, history, forked_at)
        self.newest = files[kept[-1]] if kept else None
        self.best = files[best_epoch(kept, history, forked_at)] if kept else None
        for epoch in files.keys() - kept:
            if epoch > len(history) or not self._is_milestone(epoch, files[epoch]):
                files[epoch].delete()

    def _is_milestone(self, epoch: int, file: Location) -> bool:
        """The config that saved a file decides, so a command with no `keep_every` spares it."""
        if epoch not in self._milestones:
            with suppress(DamagedCheckpointError):
                self._note(epoch, config_in(file))
        return self._milestones.get(epoch, False)

    def _note(self, epoch: int, settings: Mapping[str, Any]) -> None:
        self._milestones[epoch] = is_milestone(epoch, settings["logging"]["keep_every"])
