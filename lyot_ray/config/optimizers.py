"""Optimizer settings."""

from typing import Annotated, ClassVar

from pydantic import Field

from lyot_ray.settings import Variant

Beta = Annotated[float, Field(ge=0, lt=1)]


class Optimizer(Variant):
    lr: float = Field(1e-4, gt=0)
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    weight_decay: float = Field(0.01, ge=0)
    clip: float | None = Field(None, gt=0)
    decay_steps: int | None = Field(None, ge=1)
    decay_to: float = Field(0.05, ge=0, le=1)

    def rate_factor(self, steps_at_last_stage: int) -> float:
        """The rate falls linearly over the first `decay_steps` steps spent at the last stage."""
        if self.decay_steps is None:
            return 1.0
        return 1 - (1 - self.decay_to) * min(steps_at_last_stage / self.decay_steps, 1)


class AdamW(Optimizer):
    name: ClassVar[str] = "adamw"


class Muon(Optimizer):
    """Muon for the blocks' matrices, and AdamW for embeddings, norms and biases."""

    name: ClassVar[str] = "muon"
    matrix_lr: float = Field(1e-3, gt=0)
    momentum: Beta = 0.9
