"""The endings that follow from a run's own history: it is solved, out of budget, or stalled."""

from collections.abc import Sequence

from lyot_ray.config.run_config import RunConfig
from lyot_ray.config.trend import first_stall, stall
from lyot_ray.records import EpochRecord, Outcome, Status
from lyot_ray.store.curves import Curves


def own_ending(config: RunConfig, history: Sequence[EpochRecord]) -> Outcome | None:
    if not config.max_epochs:
        return Outcome(Status.EXHAUSTED, "it was scored with no training")
    if len(history) <= config.forked_at:
        return None
    last, accuracy = history[-1], history[-1].scores["eval/acc"].value
    is_enough = config.solved_at is not None and accuracy >= config.solved_at
    if is_enough and last.stage == config.layout.last_stage:
        return Outcome(Status.SOLVED, f"eval/acc {accuracy:.3f} at the last stage")
    if last.epoch >= config.max_epochs:
        return Outcome(Status.EXHAUSTED, f"used its {config.max_epochs} epochs")
    return None


def stalled(config: RunConfig, history: Sequence[EpochRecord]) -> Outcome | None:
    return stall(Curves.of(history), config.stall, config.forked_at, is_gated=config.is_gated)


def has_ever_stalled(config: RunConfig, history: Sequence[EpochRecord]) -> bool:
    curves, rule = Curves.of(history), config.stall
    return first_stall(curves, rule, config.forked_at, is_gated=config.is_gated) is not None
