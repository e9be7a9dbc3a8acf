"""Learning-rate schedules, as settings."""

import math
from typing import ClassVar

from pydantic import Field, PositiveInt

from lyot_ray.settings import Variant


class LRSchedule(Variant):
    """A factor on every rate. It reads the step alone, and neither the stage nor the budget."""

    warmup_steps: int = Field(0, ge=0)


class Constant(LRSchedule):
    name: ClassVar[str] = "constant"


class Cosine(LRSchedule):
    """Half a cosine from step `start`, down to `final` over `steps` steps. It then stays there."""

    name: ClassVar[str] = "cosine"
    start: int = Field(0, ge=0)
    steps: PositiveInt
    final: float = Field(0.1, ge=0, le=1)


class Step(LRSchedule):
    """Multiplies by `gamma` at each step in `milestones`."""

    name: ClassVar[str] = "step"
    milestones: tuple[PositiveInt, ...] = Field(min_length=1)
    gamma: float = Field(0.1, gt=0, le=1)


class CosineByEpochs(LRSchedule):
    """A warm-up over a share of so many `epochs`, and half a cosine to `final` over the rest."""

    name: ClassVar[str] = "cosine-epochs"
    epochs: PositiveInt
    warmup_share: float = Field(0.03, ge=0, lt=1)
    final: float = Field(0.0, ge=0, le=1)

    def in_steps(self, epoch_steps: int) -> Cosine:
        total = self.epochs * epoch_steps
        warmup = self.warmup_steps or math.ceil(self.warmup_share * total)
        steps = max(total - warmup, 1)
        return Cosine(warmup_steps=warmup, start=warmup, steps=steps, final=self.final)
