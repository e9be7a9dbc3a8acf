"""The endings that a run decides on by itself."""

from collections.abc import Sequence

from lyot_ray.records import EpochRecord, Outcome, Status
from lyot_ray.training.config import RunConfig, StallConfig
from lyot_ray.training.progress import Progress

NEARLY_THERE = 2 / 3
"""Above this level, the last gains are slow and small. Following one arm of two gives 0.5."""


def own_ending(config: RunConfig, history: Sequence[EpochRecord]) -> Outcome | None:
    if not history:
        return None
    last, accuracy = history[-1], history[-1].scores["eval/acc"].value
    if last.stage == config.layout.last_stage and accuracy >= config.solved_at:
        return Outcome(Status.SOLVED, f"eval/acc {accuracy:.3f} at the last stage")
    if last.epoch >= config.max_epochs:
        return Outcome(Status.EXHAUSTED, f"used its {config.max_epochs} epochs")
    return stall(config.stall, Progress.of(history, config.stall.gain)) if config.stall else None


def stall(rule: StallConfig, progress: Progress) -> Outcome | None:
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
