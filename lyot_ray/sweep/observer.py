"""What every run of ours gets beyond the trainer, with or without Ray: its fork and its metrics."""

from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import describe_error, warn
from lyot_ray.records import Score
from lyot_ray.store.folder import SweepFolder
from lyot_ray.sweep.forks import start_fork
from lyot_ray.training.run import Observer
from lyot_ray.training.state import RunState


class RunObserver(Observer):
    def __init__(self, config: RunConfig, folder: SweepFolder) -> None:
        self.config, self.folder = config, folder

    def prepare_checkpoints(self) -> None:
        start_fork(self.config, self.folder)

    def measure(self, state: RunState) -> dict[str, Score]:
        """A metric that has passed its trial and fails later costs its values, and not the run."""
        from lyot_ray.probes.measuring import measured

        scores: dict[str, Score] = {}
        for metric in self.config.metrics or ():
            try:
                scores |= measured(metric, state)
            except Exception as error:
                cause = describe_error(error)
                self.warn(f"the metric {metric.name} failed, and training goes on: {cause}")
        return scores

    def warn(self, message: str) -> None:
        warn(message)
