"""What early stopping would have done to a sweep that ran without it."""

import random
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler, TrialScheduler

from lyot_ray.config.trend import DEFAULT_RULE, first_stall
from lyot_ray.errors import InputError
from lyot_ray.records import EpochRecord, Status
from lyot_ray.store.curves import Curves
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.reading import read_history, read_runs
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.rules.reports import epoch_result
from lyot_ray.sweep.rules.schedulers import ENDLESS, Cooperative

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
        return [epoch_result(record, self.row.max_epochs, 0.0) for record in self.history]

    @cached_property
    def stalling_step(self) -> int | None:
        """The step at which the run would stall.

        The rule reads nothing but the run itself, so the step is the same in every order.
        """
        curves, row = Curves.of(self.history), self.row
        epoch = first_stall(curves, DEFAULT_RULE, row.forked_at, is_gated=bool(row.gate))
        return self.history[epoch - 1].step if epoch else None


_asha = partial(ASHAScheduler, metric="eval/acc", mode="max", max_t=ENDLESS)
RULES: dict[str, Callable[[], TrialScheduler] | None] = {
    "default": None,
    "ASHA": _asha,
    "ASHA, grace 5, halving": partial(_asha, grace_period=5, reduction_factor=2),
}
"""Our own rule, and two of Tune's schedulers in its place."""


def unpruned_curves(folder: SweepFolder) -> list[Curve]:
    rows = [row for row in read_runs(folder) if row.status != Status.SKIPPED]
    if not rows or any(row.status not in (Status.SOLVED, Status.EXHAUSTED) for row in rows):
        raise InputError(
            f"a replay needs whole curves: finish {folder.name!r} with `lyot tune --no-early-stop`"
        )
    return [Curve(row, read_history(folder, row.run_id)) for row in rows]


def replay(curves: Sequence[Curve], rule: str, at_once: int) -> dict[str, int]:
    """The step at which each run ends, if they start in this order and take epochs in turn."""
    if (inner := RULES[rule]) is None:
        return {c.row.run_id: c.stalling_step or c.history[-1].step for c in curves}
    scheduler, ends = Cooperative(inner(), lambda *_: None), {}

    def train(curve: Curve) -> Iterator[None]:
        run_id = curve.row.run_id
        trial = SimpleNamespace(trial_id=run_id, config={"run_id": run_id, "may_stop": True})
        scheduler.on_trial_add(None, trial)
        for report in curve.reports:
            ends[run_id] = report["step"]
            scheduler.judge(run_id, report)
            if run_id in scheduler.pruned:
                break
            yield
        scheduler.run_ended(run_id)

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
    for rule in RULES:
        for label, runs in (sweeps | ({"all": list(curves)} if len(seeds) > 1 else {})).items():
            rng, total, saved, lost = random.Random(0), sum(c.row.steps for c in runs), [], 0
            for _ in range(orders):
                ends = replay(rng.sample(runs, len(runs)), rule, at_once)
                saved.append(1 - sum(ends.values()) / total)
                lost += sum(c.wins and ends[c.row.run_id] < c.row.steps for c in runs)
            yield {
                "rule": rule,
                "seed": label,
                "saved": sum(saved) / orders,
                "least_saved": min(saved),
                "winners": sum(curve.wins for curve in runs),
                "winners_stopped": lost / orders,
            }
