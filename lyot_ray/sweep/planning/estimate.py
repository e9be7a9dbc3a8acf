"""How long a sweep's runs would take to use up their budgets."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.planning.plan import PlannedRun
from lyot_ray.sweep.planning.slots import Slots

MOST_TIMED = 4
"""How many sizes of model and task a dry run times. Any others count as the mean of those."""


class Estimate:
    """An estimate of a sweep's time.

    It pools all epochs so far, so one slow one hardly moves it.
    """

    def __init__(self, stored: Mapping[str, RunRow]) -> None:
        self._done = {run_id: row.steps for run_id, row in stored.items()}
        self._seconds: dict[str, float] = {}
        self._steps: Counter[str] = Counter()
        for row in stored.values():
            self._add(row.config_id, row.train_seconds, row.trained_steps)

    def trained(self, row: RunRow, step: int, seconds: float) -> None:
        """The run has reached `step`, in so many seconds since the last that it reached."""
        self._add(row.config_id, seconds, step - self._done.get(row.run_id, 0))
        self._done[row.run_id] = step

    def time_steps(self, runs: Iterable[PlannedRun], slots: Slots) -> None:
        """Take a few steps on this machine, for the configs that have no record yet."""
        timed: dict[str, float] = {}
        for run in {run.row.config_id: run for run in runs}.values():
            config = run.config
            size = repr((config.model, config.task, config.batch_size, config.hardware))
            if run.row.config_id in self._steps:
                continue
            if size not in timed and len(timed) < MOST_TIMED:
                from lyot_ray.training.dry_run import step_seconds

                with suppress(Exception):  # a user's class may work only on a worker
                    asked = slots.resources(config)
                    device = "cuda" if "GPU" in asked else "cpu"
                    timed[size] = step_seconds(config.with_threads(int(asked["CPU"])), device)
            if size in timed:
                self._add(run.row.config_id, timed[size], 1)

    def seconds(self, runs: Sequence[PlannedRun], at_once: int) -> float:
        """How long the runs take if none ends early.

        It is infinite until an epoch has been timed.
        """
        if not self._steps:
            return math.inf
        pace = {key: self._seconds[key] / steps for key, steps in self._steps.items()}
        usual = sum(self._seconds.values()) / self._steps.total()
        each = [pace.get(run.row.config_id, usual) * self._steps_left(run) for run in runs]
        return max([sum(each) / at_once, *each])

    def _steps_left(self, run: PlannedRun) -> int:
        config = run.config
        done = self._done.get(run.row.run_id) or config.forked_at * config.epoch_steps
        return max(config.max_epochs * config.epoch_steps - done, 0)

    def _add(self, config_id: str, seconds: float, steps: int) -> None:
        if steps > 0 and seconds > 0:
            self._seconds[config_id] = self._seconds.get(config_id, 0.0) + seconds
            self._steps[config_id] += steps
