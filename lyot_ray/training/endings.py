"""The endings that a run decides on by itself."""

from collections.abc import Sequence

from lyot_ray.records import EpochRecord, Outcome, Status
from lyot_ray.training.config import RunConfig


def own_ending(config: RunConfig, history: Sequence[EpochRecord]) -> Outcome | None:
    if not history:
        return None
    last, accuracy = history[-1], history[-1].scores["eval/acc"].value
    if last.stage == config.layout.last_stage and accuracy >= config.solved_at:
        return Outcome(Status.SOLVED, f"eval/acc {accuracy:.3f} at the last stage")
    if last.epoch >= config.max_epochs:
        return Outcome(Status.EXHAUSTED, f"used its {config.max_epochs} epochs")
    return None
