"""What a run gets beyond the trainer, with or without Ray: its fork, metrics and shared epochs."""

from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import describe_error, warn
from lyot_ray.records import Score
from lyot_ray.store.folder import SweepFolder
from lyot_ray.sweep.planning.starts import start_fork
from lyot_ray.sweep.rules.shared_epochs import SharedEpochs
from lyot_ray.training.loop import Trainer
from lyot_ray.training.run import Observer
from lyot_ray.training.state import RunState


class RunObserver(Observer):
    """A run's observer. With no `shared`, the run computes all its own steps."""

    def __init__(
        self,
        config: RunConfig,
        folder: SweepFolder,
        run_id: str,
        shared: SharedEpochs | None = None,
    ) -> None:
        self.config, self.folder, self.run_id, self.shared = config, folder, run_id, shared

    @property
    def followers(self) -> list[str]:
        return list(self.shared.followers) if self.shared else []

    def prepare_checkpoints(self) -> None:
        start_fork(self.config, self.folder, self.run_id)
        if self.shared:
            self.shared.inherit()

    def warm_up(self, trainer: Trainer) -> None:
        if self.shared:
            self.shared.warm_up(trainer)

    def started(self, state: RunState) -> None:
        if self.shared:
            self.shared.started(state)

    def epoch_ended(self, state: RunState) -> None:
        if self.shared:
            self.shared.release_those_that_part(state)

    def measure(self, state: RunState) -> dict[str, Score]:
        """A metric that has passed its trial and fails later costs its values, and not the run."""
        from lyot_ray.probes.measuring import measured

        scores: dict[str, Score] = {}
        for metric in self.config.metrics or ():
            try:
                scores |= measured(metric, state)
            except Exception as error:
                cause = describe_error(error)
                warn(f"the metric {metric.name} failed, and training goes on: {cause}")
        return scores
