"""Tune's schedulers in our arrangement, where a stop is a request that the worker carries out."""

import json
from collections.abc import Callable, Collection
from typing import Any

from ray.tune import schedulers
from ray.tune.schedulers import FIFOScheduler, TrialScheduler

from lyot_ray.errors import InputError, unknown
from lyot_ray.records import Outcome, Status, Trend
from lyot_ray.sweep.rules.turns import Turns

CLOCKS = {"training_iteration": "epoch", "time_total_s": "train_seconds"}
"""Tune's clocks restart when a run resumes, so schedulers get ours under those names."""

DEFAULT_METRIC, DEFAULT_MODE = "eval/acc", "max"

REFUSED = {
    "PopulationBasedTraining": "it swaps checkpoints and configs between trials, "
    "and a run's config is its identity",
    "PopulationBasedTrainingReplay": "it changes a trial's config, which is a run's identity",
    "HyperBandScheduler": "it pauses trials, which kills their workers; use ASHAScheduler",
    "ResourceChangingScheduler": "it resizes the trial, but the workers hold the resources",
}


def checked_scheduler(scheduler: Any, metrics: Collection[str]) -> TrialScheduler:
    """A space's scheduler, ready to use. `metrics` are the names that every epoch reports."""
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
    for key in (scheduler.metric, getattr(scheduler, "_time_attr", "step")):
        if key not in metrics and key not in CLOCKS:
            raise unknown(f"metric for {name}", key, metrics)
    return scheduler


class Cooperative(FIFOScheduler):
    """Asks another scheduler, but never lets Tune stop a trial: that would kill its workers."""

    def __init__(self, inner: TrialScheduler, stop: Callable[[str, Outcome], None]) -> None:
        super().__init__()
        self.inner, self.stop = inner, stop
        self.trials: dict[str, Any] = {}
        """Each run's first trial, which stands for all its turns. It goes when the run ends."""
        self.latest: dict[str, dict[str, Any]] = {}
        self.pruned: dict[str, Outcome] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self.controller = tune_controller
        if self.trials.setdefault(trial.config["run_id"], trial) is trial:
            self.inner.on_trial_add(tune_controller, trial)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        """A run that took epochs from a sibling starts with one report of them all."""
        run_id = trial.config["run_id"]
        for epoch in json.loads(result["history"]) if "history" in result else [result]:
            self._judge(tune_controller, run_id, epoch)
        if run_id in self.pruned:  # said each time, as a pause may have come before the first
            self.stop(run_id, self.pruned[run_id])
        return str(self.CONTINUE)

    def run_ended(self, run_id: str) -> None:
        """Tune's own word that a trial is complete may mean only that a turn is."""
        trial, latest = self.trials.pop(run_id, None), self.latest.get(run_id)
        if trial and latest:
            self.inner.on_trial_complete(self.controller, trial, latest)
        elif trial:
            self.inner.on_trial_error(self.controller, trial)

    def _judge(self, tune_controller: Any, run_id: str, result: dict[str, Any]) -> None:
        # A restarted worker repeats the epochs since its checkpoint.
        is_new = result.get("epoch", 0) > self.latest.get(run_id, {}).get("epoch", 0)
        if is_new and run_id not in self.pruned:
            result = self.latest[run_id] = {**result, **{k: result[v] for k, v in CLOCKS.items()}}
            if (
                self.inner.on_trial_result(tune_controller, self.trials[run_id], result)
                == self.STOP
            ):
                name, metric = type(self.inner).__name__, self.inner.metric
                reason = f"{name} judged {metric} {result[metric]:.3g} too poor"
                self.pruned[run_id] = Outcome(Status.PRUNED, reason)


class TrendScheduler(Cooperative):
    """A sweep's scheduler. It stalls the flat runs, ends turns, and asks the space's scheduler.

    A worker whose run is flat waits until it is stopped or spared, so that a run stalls at the
    same epoch however late the answer comes.
    """

    def __init__(
        self,
        inner: TrialScheduler,
        turns: Turns,
        stop: Callable[[str, Outcome], None],
        spare: Callable[[str], None],
    ) -> None:
        super().__init__(inner, stop)
        self.turns, self.spare = turns, spare

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if "trend" not in result:  # the trial's own last word
            return str(self.CONTINUE)
        run_id = trial.config["run_id"]
        turn = self.turns.active[run_id]
        if turn.stopped_as:
            self.spare(run_id)
        elif result["stall"]:
            turn.is_ending = True
            self.stop(run_id, Outcome(Status.STALLED, result["stall"]))
        elif turn.run.may_stop:
            super().on_trial_result(tune_controller, trial, result)
        seconds = result.get("epoch_seconds")
        if ending := self.turns.reported(run_id, Trend(result["trend"]), seconds):
            self.stop(run_id, ending)
        return str(self.CONTINUE)
