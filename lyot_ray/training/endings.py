"""The endings that every run has: it solves the task, or it uses up its budget."""

from collections.abc import Sequence

from lyot_ray.config.run_config import RunConfig
from lyot_ray.records import EpochRecord, Outcome, Status


def own_ending(config: RunConfig, history: Sequence[EpochRecord]) -> Outcome | None:
    if not history:
        return None
    last, accuracy = history[-1], history[-1].scores["eval/acc"].value
    if last.stage == config.layout.last_stage and accuracy >= config.solved_at:
        return Outcome(Status.SOLVED, f"eval/acc {accuracy:.3f} at the last stage")
    if last.epoch >= config.max_epochs:
        return Outcome(Status.EXHAUSTED, f"used its {config.max_epochs} epochs")
    return None
