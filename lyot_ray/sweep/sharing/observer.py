"""Ties a run's shared epochs to the trainer's events."""

from lyot_ray.sweep.sharing.shared_epochs import SharedEpochs
from lyot_ray.training.loop import Trainer
from lyot_ray.training.run import Observer
from lyot_ray.training.state import RunState


class SharingObserver(Observer):
    """With `shared` at None, the run computes all its own steps."""

    def __init__(self, shared: SharedEpochs | None) -> None:
        self.shared = shared

    @property
    def followers(self) -> list[str]:
        return list(self.shared.followers) if self.shared else []

    def prepare_checkpoints(self) -> None:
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
