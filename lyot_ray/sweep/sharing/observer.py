"""Ties a run's shared epochs to the trainer's events."""

from lyot_ray.config.run_config import RunConfig
from lyot_ray.store.folder import SweepFolder
from lyot_ray.sweep.observer import RunObserver
from lyot_ray.sweep.sharing.shared_epochs import SharedEpochs
from lyot_ray.training.loop import Trainer
from lyot_ray.training.state import RunState


class SharingObserver(RunObserver):
    """With `shared` at None, the run computes all its own steps."""

    def __init__(self, config: RunConfig, folder: SweepFolder, shared: SharedEpochs | None) -> None:
        super().__init__(config, folder)
        self.shared = shared

    @property
    def followers(self) -> list[str]:
        return list(self.shared.followers) if self.shared else []

    def prepare_checkpoints(self) -> None:
        super().prepare_checkpoints()
        if self.shared:
            self.shared.inherit()

    def warm_up(self, trainer: Trainer) -> None:
        if self.shared:
            self.shared.warm_up(trainer)

    def started(self, state: RunState, warnings: list[str]) -> None:
        if self.shared:
            self.shared.started(state)

    def epoch_ended(self, state: RunState) -> None:
        if self.shared:
            self.shared.release_those_that_part(state)
