"""Losses: how a readout is scored against its valid labels."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar

from lyot_ray.settings import Variant

if TYPE_CHECKING:
    from torch import Tensor


class Loss(Variant):
    @abstractmethod
    def __call__(self, log_probs: Tensor, label: Tensor, valid: Tensor) -> Tensor:
        """[row, stage], like `label`. `log_probs` and `valid` are [row, stage, token]."""


class CrossEntropy(Loss):
    """Minus the log probability of the drawn label."""

    name: ClassVar[str] = "ce"

    def __call__(self, log_probs: Tensor, label: Tensor, valid: Tensor) -> Tensor:
        return -log_probs.gather(-1, label[..., None])[..., 0]


class SetLoss(Loss):
    """Minus the log of the valid labels' summed probability. Naming just one of them is enough."""

    name: ClassVar[str] = "set"

    def __call__(self, log_probs: Tensor, label: Tensor, valid: Tensor) -> Tensor:
        return -log_probs.masked_fill(~valid, -math.inf).logsumexp(dim=-1)


class UniformLoss(Loss):
    """`ce` in expectation over the valid labels."""

    name: ClassVar[str] = "uniform"

    def __call__(self, log_probs: Tensor, label: Tensor, valid: Tensor) -> Tensor:
        return -log_probs.masked_fill(~valid, 0).sum(dim=-1) / valid.sum(dim=-1)
