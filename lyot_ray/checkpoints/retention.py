"""A run's checkpoints in the store: saving, restoring, and keeping the disk bounded."""

from collections.abc import Collection, Sequence

from lyot_ray.checkpoints.format import Checkpoint, DamagedCheckpointError
from lyot_ray.records import EpochRecord
from lyot_ray.store.folder import SweepFolder, by_epoch
from lyot_ray.store.location import Location

KEEP_NEWEST = 2


def best_epoch(epochs: Collection[int], history: Sequence[EpochRecord]) -> int:
    """By validation accuracy. Of equals, the latest."""
    return max(epochs, key=lambda epoch: (history[epoch - 1].scores["eval/acc"].value, epoch))


def kept_epochs(epochs: Collection[int], history: Sequence[EpochRecord]) -> list[int]:
    """The newest two and the best, of those that the history has reached."""
    reached = sorted(epoch for epoch in epochs if epoch <= len(history))
    return sorted({*reached[-KEEP_NEWEST:], best_epoch(reached, history)}) if reached else []


class RunCheckpoints:
    def __init__(self, folder: SweepFolder, run_id: str) -> None:
        self.folder, self.location = folder, folder.checkpoints(run_id)
        self.newest: Location | None = None
        self.best: Location | None = None

    def load_newest(self) -> tuple[Checkpoint | None, list[str]]:
        """The newest that is whole, and what was wrong with newer ones."""
        problems: list[str] = []
        for _, file in sorted(by_epoch(self.location).items(), reverse=True):
            try:
                return Checkpoint.read(file), problems
            except DamagedCheckpointError as error:
                problems.append(str(error))
        return None, problems

    def write(self, checkpoint: Checkpoint) -> None:
        file = self.location / f"epoch-{len(checkpoint.history):04d}.safetensors"
        self.folder.put(file, checkpoint.to_bytes())

    def keep_only_needed(self, history: Sequence[EpochRecord]) -> None:
        files = by_epoch(self.location)
        kept = kept_epochs(files, history)
        self.newest = files[kept[-1]] if kept else None
        self.best = files[best_epoch(kept, history)] if kept else None
        for epoch in files.keys() - kept:
            files[epoch].delete()
