"""Losses: how a prediction is scored against its valid labels."""

from __future__ import annotations

import inspect
import math
from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar

from lyot_ray.settings import Variant

if TYPE_CHECKING:
    from torch import Tensor


class Loss(Variant):
    """How a stage's prediction is scored. Subclass it, set `name`, and write `__call__`.

    Annotated attributes are options. `__call__` may have two more parameters. `hidden` gets the
    states that the predictions were read from, [row, stage, width], and `step` the number of steps
    that the run has taken. A loss keeps no state of its own, and has no weights to train.
    """

    @abstractmethod
    def __call__(self, log_probs: Tensor, label: Tensor, valid: Tensor) -> Tensor:
        """[row, stage], like `label`. `log_probs` and `valid` are [row, stage, token]."""

    def asks_for(self, parameter: str) -> bool:
        return parameter in inspect.signature(self.__call__).parameters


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
    """`ce` in expectation over the valid labels. The card's author calls it `sum-of-log`."""

    name: ClassVar[str] = "uniform"

    def __call__(self, log_probs: Tensor, label: Tensor, valid: Tensor) -> Tensor:
        return -log_probs.masked_fill(~valid, 0).sum(dim=-1) / valid.sum(dim=-1)
