"""Ends a run that has stopped improving. Unlike pruning, it reads nothing but that run."""

from collections.abc import Iterable, Iterator

from lyot_ray.config.run_config import RunConfig, StallConfig
from lyot_ray.records import EpochRecord, Outcome, Status
from lyot_ray.sweep.stopping.progress import Progress, signals

NEARLY_THERE = 2 / 3
"""Above this level, the last gains are slow and small. Following one branch of two gives 0.5."""


def stalls(rule: StallConfig | None, history: Iterable[EpochRecord]) -> Iterator[Outcome | None]:
    """After each epoch, whether the run had stalled."""
    progress = Progress(rule.gain) if rule else Progress()
    for record in history:
        progress.add(record.step, record.stage, signals(record))
        yield _stall(rule, progress) if rule else None


def _stall(rule: StallConfig, progress: Progress) -> Outcome | None:
    """A run that hasn't begun to learn has shown no pace to judge it by, so it never stalls.

    One that is far from the task when its curriculum ends has no new stage to wait for.
    """
    if (
        rule.last_stage_factor
        and progress.has_finished_curriculum
        and progress.level < NEARLY_THERE
    ):
        factor = min(rule.factor, rule.last_stage_factor)
    elif progress.has_set_a_record and progress.has_left_chance:
        factor = rule.factor
    else:
        return None
    if progress.step >= factor * progress.last_improvement and progress.quiet_epochs >= rule.epochs:
        return Outcome(Status.STALLED, f"no progress since step {progress.last_improvement:,}")
    return None


def stalled(config: RunConfig, history: Iterable[EpochRecord]) -> Outcome | None:
    """Whether the run has stalled now."""
    return [None, *stalls(config.stall, history)][-1]
