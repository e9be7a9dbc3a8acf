"""The default pruning rule. It counts in multiples of the runs' own steps, so any pace suits it."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Self

from ray.tune.schedulers import FIFOScheduler

from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.reading import read_history
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.stopping.progress import Progress

LEAD = 0.25
LEAST_LEVEL = 0.5
"""A peer below this may owe its level to the warm-up, and so says nothing about pace."""

PATIENCE = 2
PATIENCE_AT_CHANCE = 4
"""When a run leaves chance varies far more between seeds than how it climbs afterwards."""


def task_key(row: RunRow) -> str:
    """Runs are peers only if they have the same task."""
    return json.dumps(json.loads(row.config)["task"], sort_keys=True)


class ProgressScheduler(FIFOScheduler):
    """Prunes a run that is both flat and behind.

    That is one with `PATIENCE` times the steps of its last improvement, and as many times
    the steps that some peer took to get both `LEAD` above its level and to `LEAST_LEVEL`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.runs: dict[str, dict[str, Progress]] = defaultdict(dict)
        self.reasons: dict[str, str] = {}

    @classmethod
    def remembering(cls, folder: SweepFolder, stored: Iterable[RunRow]) -> Self:
        """One that knows the runs of earlier commands."""
        scheduler = cls()
        for row in stored:
            history = read_history(folder, row.run_id)
            scheduler.runs[task_key(row)][row.run_id] = Progress.of(history)
        return scheduler

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        run_id, peers = trial.config["run_id"], self.runs[trial.config["task"]]
        own = peers.setdefault(run_id, Progress())
        own.add(result["step"], result["stage"], result)
        far_ahead = max(own.level + LEAD, LEAST_LEVEL)
        steps = (peer.step_reaching(far_ahead) for peer in peers.values())
        ahead = min(filter(None, steps), default=None)
        patience = PATIENCE if own.has_left_chance else PATIENCE_AT_CHANCE
        if ahead is None or own.step < patience * max(own.last_improvement, ahead):
            return str(self.CONTINUE)
        self.reasons[run_id] = (
            f"no progress since step {own.last_improvement:,}, "
            f"and another run was far ahead by {ahead:,}"
        )
        return str(self.STOP)
