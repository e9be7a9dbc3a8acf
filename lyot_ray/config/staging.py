"""Staging: when to advance. A rule is a function of the history, so it has no state to save."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

from pydantic import Field

from lyot_ray.records import FORWARD_CEILING, EpochRecord, Score
from lyot_ray.settings import Variant

GATE_SHARE = 0.9


class Staging(Variant):
    """When to advance. Subclass it, set `name`, and write `next_stage`.

    Annotated attributes are options. Keep no state and draw nothing at random: a resumed run has
    only its history, and a sibling run may ask this rule about its own.
    """

    def first_stage(self, last_stage: int) -> int:
        return 0

    @abstractmethod
    def next_stage(self, history: Sequence[EpochRecord], last_stage: int) -> int:
        """The stage to train after these epochs, of which there is at least one."""


class NoStaging(Staging):
    """The last stage from the start, which trains only the answer unless `uniform_prob` is set."""

    name: ClassVar[str] = "none"

    def first_stage(self, last_stage: int) -> int:
        return last_stage

    def next_stage(self, history: Sequence[EpochRecord], last_stage: int) -> int:
        return last_stage


class Clock(Staging):
    """Advance at a fixed pace, whatever the scores."""

    name: ClassVar[str] = "clock"
    epochs_per_stage: int = Field(5, ge=1)
    start: int = Field(0, ge=0)

    def first_stage(self, last_stage: int) -> int:
        return min(self.start, last_stage)

    def next_stage(self, history: Sequence[EpochRecord], last_stage: int) -> int:
        return min(self.start + len(history) // self.epochs_per_stage, last_stage)


class Gated(Staging):
    """A stage passes when `metric` has reached `threshold` in `patience` epochs in a row."""

    metric: Literal["acc", "set_acc", "coverage"] = "acc"
    threshold: float | None = Field(None, gt=0, le=1)
    """The score that passes a stage.

    None is `GATE_SHARE` of the most that a forward search can score at each stage.
    """
    patience: int = Field(1, ge=1)

    def gate_metric(self, stage: int, last_stage: int) -> str:
        return "eval/acc" if stage == last_stage else f"stage{stage}/{self.metric}"

    def threshold_at(self, metric: str, scores: Mapping[str, Score]) -> float:
        ceiling = scores.get(metric, Score(1.0)).ceiling or 1.0
        forward = scores.get(f"{FORWARD_CEILING}{metric}", Score(1.0)).value
        return self.threshold or GATE_SHARE * min(ceiling, forward)

    def passes(self, history: Sequence[EpochRecord], stage: int, last_stage: int) -> bool:
        metric, recent = self.gate_metric(stage, last_stage), history[-self.patience :]
        # Where no validation task is deep enough for a stage, nothing can hold it back.
        values = [r.scores[metric].value if metric in r.scores else 1.0 for r in recent]
        bar = self.threshold_at(metric, history[-1].scores) if history else 1.0
        return len(values) == self.patience and min(values) >= bar


def awaited_score(
    staging: Staging | None, record: EpochRecord, last_stage: int, solved_at: float | None
) -> tuple[str, float | None]:
    """The metric that matters at this epoch's stage, and the value that would end that stage."""
    if record.stage >= last_stage or f"stage{record.stage}/acc" not in record.scores:
        return "eval/acc", solved_at if record.stage >= last_stage else None
    if not isinstance(staging, Gated):
        return f"stage{record.stage}/acc", None
    metric = staging.gate_metric(record.stage, last_stage)
    return metric, staging.threshold_at(metric, record.scores)


class Threshold(Gated):
    """Advance by one when the current stage passes."""

    name: ClassVar[str] = "threshold"

    def next_stage(self, history: Sequence[EpochRecord], last_stage: int) -> int:
        stage = history[-1].stage
        at_this_stage = [record for record in history if record.stage == stage]
        return min(stage + self.passes(at_this_stage, stage, last_stage), last_stage)


class Revisit(Gated):
    """Train the lowest stage that fails or was never trained, even if that means going back."""

    name: ClassVar[str] = "revisit"

    def next_stage(self, history: Sequence[EpochRecord], last_stage: int) -> int:
        trained = {record.stage for record in history}
        for stage in range(last_stage):
            if stage not in trained or not self.passes(history, stage, last_stage):
                return stage
        return last_stage
