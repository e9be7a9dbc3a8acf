"""What a worker tells the driver and Tune's scheduler, as it starts and after each epoch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lyot_ray.config.run_config import RunConfig
from lyot_ray.records import FLOPS, EpochRecord
from lyot_ray.watching.progress import Standing

REPORT = "report"
"""The report's key in a trial's result."""


@dataclass(frozen=True)
class Report:
    epochs: int
    steps: int
    epoch_seconds: float
    """The time of the epoch that the worker has just trained, or 0 as it starts."""
    to_judge: Sequence[dict[str, Any]]
    """The results of the epoch just trained, or of the epochs taken from a sibling."""
    followers: Sequence[str]
    standing: Standing | None
    warnings: Sequence[str]
    """The worker's warnings, since its log is hidden."""


def epoch_result(record: EpochRecord, max_epochs: int, train_seconds: float) -> dict[str, Any]:
    """An epoch's result for a scheduler: every metric by its own name, with the run's clocks."""
    values = {name: score.value for name, score in record.scores.items()}
    clocks = {"epoch": record.epoch, "step": record.step, "train_seconds": train_seconds}
    return {**values, **clocks, "stage": record.stage, "max_epochs": max_epochs}


def reported_names(config: RunConfig) -> set[str]:
    """What a scheduler or a searcher can rely on finding in every result of a run."""
    stages = range(config.layout.last_stage)
    names = {
        *("epoch", "step", "stage", "train_seconds", "train/loss", "train/lr", FLOPS),
        *("eval/acc", "eval/no_candidate"),
        *(f"stage{s}/{metric}" for s in stages for metric in ("acc", "set_acc", "coverage")),
    }
    if stages:
        names.add("eval/coverage")
    return names
