"""Ray Tune, set up to run each turn of a sweep as a trial."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.schedulers import TrialScheduler
from ray.tune.search import Searcher

HEAD_NODE = {"node:__internal_head__": 0.001}
TRIAL_RESTARTS = 3
"""Restarts for faults of Ray's processes. A run's own errors don't fail its trial."""


class _Proposals(Searcher):
    """`propose` gives a trial's config, None if it has none just now, or `Searcher.FINISHED`."""

    def __init__(self, propose: Callable[[], Any]) -> None:
        super().__init__()
        self.propose = propose

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher for a restore that we never ask for

    def suggest(self, trial_id: str) -> Any:
        return self.propose()

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The driver tells a space's searcher instead, once the run's row is final."""

    def save(self, checkpoint_path: str) -> None:
        """The store is the record, so Tune has nothing to save."""


def run_trials(
    propose: Callable[[], Any], scheduler: TrialScheduler, listener: tune.Callback, scratch: Path
) -> None:
    # A trial only waits for its workers. If it held a CPU, they might never get one.
    # It stays on the head, since a worker node may be taken away.
    place = tune.PlacementGroupFactory([{"memory": 1 << 20, **HEAD_NODE}])
    tune.Tuner(
        tune.with_resources(_trial, place),
        tune_config=tune.TuneConfig(
            search_alg=_Proposals(propose),
            scheduler=scheduler,
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(scratch),
            failure_config=tune.FailureConfig(TRIAL_RESTARTS),
            callbacks=[listener],
            verbose=0,
        ),
    ).fit()


def _trial(config: dict[str, Any]) -> dict[str, Any]:
    # It loads torch, which the driver can do without.
    from lyot_ray.sweep.execution.trial import run_trial

    return run_trial(config)
