"""What early stopping would have done to a sweep that ran without it."""

import random
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler, TrialScheduler

from lyot_ray.config.resolve import resolve
from lyot_ray.config.run_config import StallConfig
from lyot_ray.errors import InputError
from lyot_ray.records import EpochRecord, Status
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.reading import read_history, read_runs
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.stopping.pruning import ProgressScheduler, task_key
from lyot_ray.sweep.stopping.reports import record_report
from lyot_ray.sweep.stopping.schedulers import Cooperative
from lyot_ray.sweep.stopping.stalling import stalls

WINNING_ACCURACY = 0.98


@dataclass(frozen=True)
class Curve:
    row: RunRow
    history: Sequence[EpochRecord]

    @property
    def wins(self) -> bool:
        best = max(record.scores["eval/acc"].value for record in self.history)
        return max(best, self.row.test_acc or 0) >= WINNING_ACCURACY

    @cached_property
    def reports(self) -> list[dict[str, Any]]:
        return [{**record_report(record), "train_seconds": 0} for record in self.history]

    @cached_property
    def stalling_step(self) -> int | None:
        """A stall reads nothing but the run itself, so it is the same in every order."""
        rule = resolve(self.row.profile).stall or StallConfig()
        after_each = zip(self.history, stalls(rule, self.history), strict=True)
        return next((record.step for record, stall in after_each if stall), None)


@dataclass(frozen=True)
class Rule:
    scheduler: Callable[[], TrialScheduler]
    stalls: bool = False
    """Whether runs also stall, by their profile's settings."""


_asha = partial(ASHAScheduler, metric="eval/acc", mode="max", max_t=10**9)
RULES = {
    "default": Rule(ProgressScheduler, stalls=True),
    "pruning alone": Rule(ProgressScheduler),
    "ASHA": Rule(_asha),
    "ASHA, grace 5, halving": Rule(partial(_asha, grace_period=5, reduction_factor=2)),
}


def unpruned_curves(folder: SweepFolder) -> list[Curve]:
    rows = [row for row in read_runs(folder) if row.status != Status.SKIPPED]
    if not rows or any(row.status not in (Status.SOLVED, Status.EXHAUSTED) for row in rows):
        raise InputError(
            f"a replay needs whole curves: finish {folder.name!r} with `lyot tune --no-early-stop`"
        )
    return [Curve(row, read_history(folder, row.run_id)) for row in rows]


def replay(curves: Sequence[Curve], rule: Rule, at_once: int) -> dict[str, int]:
    """The step at which each run ends, if they start in this order and take epochs in turn."""
    scheduler, ends = Cooperative(rule.scheduler(), lambda *_: None), {}

    def train(curve: Curve) -> Iterator[None]:
        run_id = curve.row.run_id
        config = {"run_id": run_id, "task": task_key(curve.row)}
        trial = SimpleNamespace(trial_id=run_id, config=config)
        scheduler.on_trial_add(None, trial)
        for report in curve.reports:
            ends[run_id] = report["step"]
            scheduler.on_trial_result(None, trial, report)
            if (rule.stalls and ends[run_id] == curve.stalling_step) or run_id in scheduler.pruned:
                break
            yield
        scheduler.on_trial_complete(None, trial, {})

    runs = deque(map(train, curves))
    while runs:
        run = runs.popleft()
        for _ in run:
            runs.insert(at_once - 1, run)
            break
    return ends


def summaries(curves: Sequence[Curve], orders: int, at_once: int) -> Iterator[dict[str, Any]]:
    """Each rule on each seed alone, and on all seeds as one sweep."""
    seeds = sorted({curve.row.seed for curve in curves})
    sweeps = {str(seed): [c for c in curves if c.row.seed == seed] for seed in seeds}
    for name, rule in RULES.items():
        for label, runs in (sweeps | ({"all": list(curves)} if len(seeds) > 1 else {})).items():
            rng, total, saved, lost = random.Random(0), sum(c.row.steps for c in runs), [], 0
            for _ in range(orders):
                ends = replay(rng.sample(runs, len(runs)), rule, at_once)
                saved.append(1 - sum(ends.values()) / total)
                lost += sum(c.wins and ends[c.row.run_id] < c.row.steps for c in runs)
            yield {
                "rule": name,
                "seed": label,
                "saved": sum(saved) / orders,
                "least_saved": min(saved),
                "winners": sum(curve.wins for curve in runs),
                "winners_stopped": lost / orders,
            }
