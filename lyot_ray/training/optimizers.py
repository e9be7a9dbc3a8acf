"""Optimizer settings. Only `build` loads torch."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from lyot_ray.records import Variant

if TYPE_CHECKING:
    import torch

Beta = Annotated[float, Field(ge=0, lt=1)]


class Optimizer(Variant):
    lr: float = Field(1e-4, gt=0)
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    weight_decay: float = Field(0.01, ge=0)
    clip: float | None = Field(None, gt=0)
    decay_steps: int | None = Field(None, ge=1)
    decay_to: float = Field(0.05, ge=0, le=1)

    @abstractmethod
    def build(self, model: torch.nn.Module) -> list[torch.optim.Optimizer]:
        """Optimizers that share out the model's parameters."""

    def rate_factor(self, steps_at_last_stage: int) -> float:
        """The rate falls linearly over the first `decay_steps` steps spent at the last stage."""
        if self.decay_steps is None:
            return 1.0
        return 1 - (1 - self.decay_to) * min(steps_at_last_stage / self.decay_steps, 1)

    def _adamw(self, parameters: list[torch.nn.Parameter]) -> torch.optim.Optimizer:
        import torch

        return torch.optim.AdamW(
            parameters, self.lr, self.betas, weight_decay=self.weight_decay, fused=True
        )


class AdamW(Optimizer):
    name: ClassVar[str] = "adamw"

    def build(self, model: torch.nn.Module) -> list[torch.optim.Optimizer]:
        return [self._adamw(list(model.parameters()))]


class Muon(Optimizer):
    """Muon for the blocks' matrices, and AdamW for embeddings, norms and biases."""

    name: ClassVar[str] = "muon"
    matrix_lr: float = Field(1e-3, gt=0)
    momentum: Beta = 0.9

    def build(self, model: torch.nn.Module) -> list[torch.optim.Optimizer]:
        from lyot_ray.training.muon import Float32Muon

        matrices: list[torch.nn.Parameter] = []
        others: list[torch.nn.Parameter] = []
        for name, parameter in model.named_parameters():
            (matrices if ".h." in name and parameter.ndim == 2 else others).append(parameter)
        muon = Float32Muon(matrices, self.matrix_lr, self.momentum, self.weight_decay)
        return [muon, self._adamw(others)]
