"""How far a sweep is, as plain data that any process can show."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from lyot_ray.analysis.labels import config_label, run_label
from lyot_ray.config.run_config import RunConfig
from lyot_ray.config.staging import awaited_score
from lyot_ray.config.trend import outlook
from lyot_ray.records import FINISHED, EpochRecord, Status, Trend
from lyot_ray.store.curves import Curves
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.schema import RunRow

HISTORY_POINTS = 8


@dataclass(frozen=True)
class Standing:
    """A run after an epoch, by the score that it waits for at that epoch's stage."""

    epoch: int
    max_epochs: int
    stage: int
    last_stage: int
    score: str
    value: float
    threshold: float | None
    """The score that takes the run to the next stage, or solves the task. A clock has none."""
    history: Sequence[float]
    """The score since the run began, in even parts, from 0 at its lowest to 1 at its goal."""
    trend: Trend

    @classmethod
    def of(cls, config: RunConfig, history: Sequence[EpochRecord]) -> Self:
        last, last_stage = history[-1], config.layout.last_stage
        metric, threshold = awaited_score(config.staging, last, last_stage, config.solved_at)
        score = "answer" if metric == "eval/acc" else metric.partition("/")[2]
        curves = Curves.of(history)
        values = np.nan_to_num(curves[metric])
        parts = np.array_split(values, min(len(values), HISTORY_POINTS))
        means = np.array([part.mean() for part in parts])
        span = max(threshold or curves.ceiling(metric), means.max()) - means.min()
        scaled = ((means - means.min()) / (span or 1)).tolist()
        place = last.epoch, config.max_epochs, last.stage, last_stage
        return cls(*place, score, float(values[-1]), threshold, scaled, outlook(curves))


@dataclass(frozen=True)
class Turn:
    run_id: str
    config: str
    seed: int
    activity: str
    """What the run's worker is busy with, where that isn't an epoch after the first."""
    standing: Standing | None

    @classmethod
    def of(cls, row: RunRow, activity: str, standing: Standing | None) -> Self:
        return cls(row.run_id, config_label(row), row.seed, activity, standing)


@dataclass(frozen=True)
class Progress:
    turns: Sequence[Turn] = ()
    ended: int = 0
    runs: int = 0
    seconds: float = math.inf
    """The most that the sweep may still take."""


class View(Protocol):
    def note(self, message: str) -> None: ...
    def show(self, progress: Progress) -> None: ...


def ending_text(row: RunRow, folder: SweepFolder) -> str:
    text = f"{run_label(row)}: {row.status} at step {row.steps:,} ({row.reason})"
    if row.status in FINISHED and row.test_acc is not None:
        text += f"; test accuracy {row.test_acc:.3f}"
    with suppress(OSError):
        if row.status == Status.FAILED and (log := folder.error_log(row.run_id)).exists():
            text += f"\nIts traceback is in {log}"
    return text
