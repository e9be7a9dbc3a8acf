"""Tune's schedulers in our arrangement, where a stop is a request that the worker carries out."""

from collections.abc import Callable, Iterable
from typing import Any

from ray.tune import schedulers
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, TrialScheduler

from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import InputError, unknown
from lyot_ray.records import Outcome, Status
from lyot_ray.sweep.rules.reports import REPORT, reported_names

CLOCKS = {"training_iteration": "epoch", "time_total_s": "train_seconds"}
"""Tune's clocks restart when a run resumes, so schedulers get ours under those names."""

DEFAULT_METRIC, DEFAULT_MODE = "eval/acc", "max"
ENDLESS = 10**9

REFUSED = {
    "PopulationBasedTraining": "it swaps checkpoints and configs between trials, "
    "and a run's config is its identity",
    "PopulationBasedTrainingReplay": "it changes a trial's config, which is a run's identity",
    "HyperBandScheduler": "it pauses trials, which kills their workers; use ASHAScheduler",
    "ResourceChangingScheduler": "it resizes the trial, but the workers hold the resources",
}


def checked_scheduler(scheduler: Any, configs: Iterable[RunConfig]) -> TrialScheduler:
    """A space's scheduler, ready to judge runs of these configs."""
    if isinstance(scheduler, str):
        if scheduler not in schedulers.SCHEDULER_IMPORT:
            raise unknown("scheduler", scheduler, schedulers.SCHEDULER_IMPORT)
        if scheduler.startswith("pb"):
            raise InputError(f"{scheduler} can't work here: {REFUSED['PopulationBasedTraining']}")
        scheduler = schedulers.create_scheduler(scheduler)
    name = type(scheduler).__name__
    if not isinstance(scheduler, TrialScheduler):
        raise InputError(f"scheduler must be one of Ray Tune's schedulers, not {name}")
    for kind in type(scheduler).__mro__:
        if kind.__name__ in REFUSED:
            raise InputError(f"{name} can't work here: {REFUSED[kind.__name__]}")
    if getattr(scheduler, "_min_time_slice", 0) or not getattr(scheduler, "_hard_stop", True):
        raise InputError(f"{name} can't pause trials here: leave hard_stop and min_time_slice be")
    metric, mode = scheduler.metric, getattr(scheduler, "_mode", None)
    scheduler.set_search_properties(
        None if metric else DEFAULT_METRIC, None if mode else DEFAULT_MODE
    )
    metrics = set.intersection(*map(reported_names, configs))
    for key in (scheduler.metric, getattr(scheduler, "_time_attr", "step")):
        if key not in metrics and key not in CLOCKS:
            raise unknown(f"metric for {name}", key, metrics)
    if isinstance(scheduler, ASHAScheduler):
        _lift_default_limit(scheduler)
    return scheduler


def _lift_default_limit(asha: ASHAScheduler) -> None:
    """Lift ASHA's default `max_t`, which would end every run.

    The default can't be told from a 100 that the user gave.
    """
    if asha._max_t == ASHAScheduler()._max_t:
        grace, factor = asha._brackets[0]._rungs[-1][0], asha._reduction_factor
        options = {"brackets": len(asha._brackets), "stop_last_trials": asha._stop_last_trials}
        like = ASHAScheduler(max_t=ENDLESS, grace_period=grace, reduction_factor=factor, **options)
        asha._max_t, asha._brackets = like._max_t, like._brackets


class Cooperative(FIFOScheduler):
    """Asks another scheduler, but never lets Tune stop a trial: that would kill its workers."""

    def __init__(self, inner: TrialScheduler | None, prune: Callable[[str, Outcome], None]) -> None:
        super().__init__()
        self.inner, self.prune = inner or FIFOScheduler(), prune
        self.trials: dict[str, Any] = {}
        """Each run's first trial, which stands for all its turns. It goes when the run ends."""
        self.latest: dict[str, dict[str, Any]] = {}
        self.pruned: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self.controller, run_id = tune_controller, trial.config["run_id"]
        if trial.config["may_stop"] and self.trials.setdefault(run_id, trial) is trial:
            self.inner.on_trial_add(tune_controller, trial)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if REPORT in result:
            for epoch in result[REPORT].to_judge:
                self.judge(trial.config["run_id"], result | epoch)
        return str(self.CONTINUE)

    def judge(self, run_id: str, result: dict[str, Any]) -> None:
        # A restarted worker repeats the epochs since its checkpoint.
        is_new = result["epoch"] > self.latest.get(run_id, {}).get("epoch", 0)
        if not is_new or run_id in self.pruned or run_id not in self.trials:
            return
        inner, result = self.inner, result | {k: result[v] for k, v in CLOCKS.items()}
        self.latest[run_id] = result
        if inner.on_trial_result(self.controller, self.trials[run_id], result) == self.STOP:
            why = f"judged {inner.metric} {result[inner.metric]:.3g} too poor"
            if isinstance(inner, ASHAScheduler) and result[inner._time_attr] >= inner._max_t:
                why = f"ends every run at its max_t, {inner._max_t}"
            self.pruned.add(run_id)
            self.prune(run_id, Outcome(Status.PRUNED, f"{type(inner).__name__} {why}"))

    def run_ended(self, run_id: str) -> None:
        """Tune's own word that a trial is complete may mean only that a turn is."""
        trial, latest = self.trials.pop(run_id, None), self.latest.pop(run_id, None)
        if trial and latest:
            self.inner.on_trial_complete(self.controller, trial, latest)
        elif trial:
            self.inner.on_trial_error(self.controller, trial)
