"""The endings that a run decides on by itself."""

from collections.abc import Sequence

from lyot_ray.records import EpochRecord, Outcome, Status
from lyot_ray.training.config import RunConfig, StallConfig
from lyot_ray.training.progress import NEAR_CHANCE, Progress


def own_ending(config: RunConfig, history: Sequence[EpochRecord]) -> Outcome | None:
    if not history:
        return None
    last, accuracy = history[-1], history[-1].scores["eval/acc"].value
    if last.stage == config.layout.last_stage and accuracy >= config.solved_at:
        return Outcome(Status.SOLVED, f"eval/acc {accuracy:.3f} at the last stage")
    if last.epoch >= config.max_epochs:
        return Outcome(Status.EXHAUSTED, f"used its {config.max_epochs} epochs")
    return stall(config.stall, history) if config.stall else None


def stall(rule: StallConfig, history: Sequence[EpochRecord]) -> Outcome | None:
    """A run that hasn't begun to learn has shown no pace to judge it by, so it never stalls."""
    progress = Progress.of(history, rule.gain)
    has_begun = progress.has_improved and progress.level > NEAR_CHANCE
    quiet_epochs = sum(record.step > progress.last_news for record in history)
    is_overdue = progress.step >= rule.factor * progress.last_news
    if has_begun and is_overdue and quiet_epochs >= rule.epochs:
        return Outcome(Status.STALLED, f"no progress since step {progress.last_news:,}")
    return None
