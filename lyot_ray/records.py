"""What a run records: its status, its scores and its epochs."""

from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    RUNNING = "running"
    SOLVED = "solved"
    EXHAUSTED = "exhausted"
    STALLED = "stalled"
    PRUNED = "pruned"
    SKIPPED = "skipped"
    INTERRUPTED = "interrupted"
    FAILED = "failed"


FINISHED = (Status.SOLVED, Status.EXHAUSTED, Status.STALLED, Status.PRUNED)
"""The endings after which a run has a test score."""

QUEUED = "queued"
"""What a run shows as until it starts. No row in the store has that status."""


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: str


@dataclass(frozen=True)
class Score:
    """A metric's value over `n` tasks, between what guessing and a perfect model would score."""

    value: float
    n: int | None = None
    chance: float | None = None
    ceiling: float | None = None


@dataclass(frozen=True)
class EpochRecord:
    """What one epoch did: `stage` is the one it trained, and `step` counts all steps so far."""

    epoch: int
    step: int
    stage: int
    scores: dict[str, Score]
