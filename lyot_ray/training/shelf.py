"""A run's checkpoints in the store: saving, restoring, and keeping the disk bounded."""

from lyot_ray.store.folder import SweepFolder, by_epoch
from lyot_ray.store.location import Location
from lyot_ray.training.checkpoints import Checkpoint, DamagedCheckpointError
from lyot_ray.training.state import RunState

KEEP_NEWEST = 2


class Shelf:
    """A run's checkpoints: the newest two, and the one with the best validation accuracy."""

    def __init__(self, folder: SweepFolder, run_id: str) -> None:
        self.folder, self.location = folder, folder.checkpoints(run_id)
        self.newest: Location | None = None
        self.best: Location | None = None

    def restore(self, state: RunState) -> list[str]:
        """Load the newest checkpoint that is whole, if any. Returns what was wrong with others."""
        problems = []
        for _, file in sorted(by_epoch(self.location).items(), reverse=True):
            try:
                state.restore(Checkpoint.from_bytes(file.read(), str(file)))
            except DamagedCheckpointError as error:
                problems.append(str(error))
            else:
                break
        return problems

    def save(self, state: RunState) -> None:
        file = self.location / f"epoch-{len(state.history):04d}.safetensors"
        self.folder.put(file, state.checkpoint().to_bytes())
        self.tidy(state)

    def tidy(self, state: RunState) -> None:
        """Delete all others, with any that claim an epoch which the state hasn't reached."""
        files = by_epoch(self.location)
        reached = sorted(epoch for epoch in files if epoch <= len(state.history))
        kept = reached[-KEEP_NEWEST:]
        self.newest = self.best = None
        if reached:
            best = max(
                reversed(reached), key=lambda e: state.history[e - 1].scores["eval/acc"].value
            )
            self.newest, self.best = files[reached[-1]], files[best]
            kept.append(best)
        for epoch in files.keys() - kept:
            files[epoch].delete()
