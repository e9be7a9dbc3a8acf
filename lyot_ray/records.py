"""What a run records: its status, its scores and its epochs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum


class Status(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    SOLVED = "solved"
    EXHAUSTED = "exhausted"
    STALLED = "stalled"
    PRUNED = "pruned"
    SKIPPED = "skipped"
    INTERRUPTED = "interrupted"
    FAILED = "failed"


STOPPED = (Status.STALLED, Status.PRUNED)
FINISHED = (Status.SOLVED, Status.EXHAUSTED, *STOPPED)
"""The runs that count in a table. A paused run has a test score too, but it isn't final."""

CUSTOM, LENS = "custom/", "lens/"
"""The prefixes of the scores that only watch a run: nothing in its training reads them."""

INIT_EPOCH = "init/epoch"
"""A score of a first epoch: the epoch of `init.arm`'s run whose weights the run began from."""
UNKNOWN_START = "test/unknown_start"
"""A score that marks a run whose first weights trained on examples that can't be had any more."""
FLOPS = "train/flops"
TRAINERS_OWN = ("train/loss", "train/lr", FLOPS)
"""Any other metric under `train/` is a named part of a method's loss."""
FORWARD_CEILING = "forward_ceiling/"
"""A prefix of a metric's name, where a forward search can't reach that metric's ceiling."""
LAST_STAGE = "eval/last_stage"
"""A score that marks a run whose validation tasks are too shallow to score every stage."""

LINEAGE_NAME = "lineage.json"
"""The file in an export's folder that says what its weights have trained on."""

MODULES_NAME = "modules.safetensors"
"""The file in an export's folder that has the weights of its thought and of its method."""

QUEUED = "queued"
"""What a run shows as until it starts. No row in the store has that status."""


class Trend(StrEnum):
    NOT_BEGUN = "not begun"
    CLIMBING = "climbing"
    FLAT = "flat"
    TOO_SOON = "too soon to tell"


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: str
    at_once: bool = False
    """Whether the outcome, as a request, can't wait for the epoch's end.

    An interruption never does.
    """

    @property
    def is_urgent(self) -> bool:
        return self.at_once or self.status is Status.INTERRUPTED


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

    def for_staging(self) -> "EpochRecord":
        kept = {k: v for k, v in self.scores.items() if not k.startswith((CUSTOM, LENS))}
        return replace(self, scores=kept)


def best_epoch(epochs: Iterable[int], history: Sequence[EpochRecord], forked_at: int = 0) -> int:
    """The epoch of best validation accuracy at the highest stage, and of equals the latest.

    An epoch that a fork took from its parent counts only if the fork has none of its own.
    """

    if not history:
        return 0

    def rank(epoch: int) -> tuple[bool, int, float, int]:
        record = history[epoch - 1]
        return epoch > forked_at, record.stage, record.scores["eval/acc"].value, epoch

    return max(epochs, key=rank)


def best_of_all(history: Sequence[EpochRecord], forked_at: int = 0) -> int:
    return best_epoch(range(1, len(history) + 1), history, forked_at)
