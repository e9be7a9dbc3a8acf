"""An epoch as Tune's schedulers and searchers see it."""

from collections.abc import Sequence
from typing import Any

from lyot_ray.config.run_config import RunConfig
from lyot_ray.config.staging import Gated
from lyot_ray.config.trend import DEFAULT_RULE, trend
from lyot_ray.records import FLOPS, EpochRecord
from lyot_ray.store.curves import Curves
from lyot_ray.training.endings import stalled


def record_report(record: EpochRecord) -> dict[str, Any]:
    values = {name: score.value for name, score in record.scores.items()}
    return {**values, "epoch": record.epoch, "step": record.step, "stage": record.stage}


def trend_report(config: RunConfig, history: Sequence[EpochRecord]) -> dict[str, Any]:
    """What the rule makes of a run. `stall` is the reason to stop it, or else empty."""
    ending = stalled(config, history)
    return {
        "trend": trend(Curves.of(history), config.stall or DEFAULT_RULE).value,
        "stall": ending.reason if ending else "",
    }


def epoch_report(config: RunConfig, record: EpochRecord, train_seconds: float) -> dict[str, Any]:
    """Every metric under its own name, with the run's clocks and the state of its gate."""
    last_stage, staging = config.layout.last_stage, config.staging
    report = record_report(record)
    report.update(last_stage=last_stage, max_epochs=config.max_epochs, train_seconds=train_seconds)
    if record.stage == last_stage:
        if enough := config.solved_at:
            report.update(gate="acc", gate_value=report["eval/acc"], gate_threshold=enough)
    elif isinstance(staging, Gated):
        metric = staging.gate_metric(record.stage, last_stage)
        bar = staging.threshold_at(metric, record.scores)
        report.update(gate=staging.metric, gate_value=report.get(metric, 1.0), gate_threshold=bar)
    return report


def reported_names(config: RunConfig) -> set[str]:
    """What a scheduler or a searcher can rely on finding in every report of a run."""
    stages = range(config.layout.last_stage)
    return {
        *("epoch", "step", "stage", "train_seconds", "train/loss", "train/lr", FLOPS),
        *("eval/acc", "eval/no_candidate", *["eval/coverage"] * bool(stages)),
        *(f"stage{s}/{metric}" for s in stages for metric in ("acc", "set_acc", "coverage")),
    }
