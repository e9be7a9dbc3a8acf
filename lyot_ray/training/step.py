"""One step on one batch, with no host sync: the gradients, the update and the running average."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from lyot_ray.errors import describe_error, warn
from lyot_ray.model.inputs import Inputs
from lyot_ray.training.capture import MOST_GRAPHS, Captured, can_capture
from lyot_ray.training.state import RunState


class Stepper:
    """`compile` fuses the kernels of each stage's shapes, and `capture` replays them."""

    def __init__(
        self, objective: nn.Module, state: RunState, *, compile: bool = False, capture: bool = False
    ) -> None:
        self.eager, self.state = objective, state
        self.compiled: Callable[[Inputs, Tensor], Tensor] | None = None
        if compile:
            compiled = torch.compile(objective, dynamic=False)
            self.compiled = torch._dynamo.config.patch(recompile_limit=MOST_GRAPHS)(compiled)
        self.captured = Captured(self._step) if capture else None

    @classmethod
    def fastest(cls, objective: nn.Module, state: RunState) -> Self:
        config = state.config
        # Either would make each new step, or each new count of rows, a new graph.
        varies = config.loss.asks_for("step") or bool(config.backprop_passes)
        capture = state.stepped.device.type == "cuda" and can_capture(config)
        return cls(
            objective, state, compile=config.hardware.compile and not varies, capture=capture
        )

    def __call__(
        self, inputs: Inputs, weights: Tensor, rate_factor: float = 1.0, step: int = 0
    ) -> Tensor:
        self.state.updater.set_rates(rate_factor)
        if self.captured:
            return self.captured(inputs, weights)
        return self._step(inputs, weights, step)

    def _step(self, inputs: Inputs, weights: Tensor, step: int = 0) -> Tensor:
        loss = self._backpropagate(inputs, weights, step)
        self.state.updater.apply()
        self.state.update_average()
        return loss.detach()

    def _backpropagate(self, inputs: Inputs, weights: Tensor, step: int) -> Tensor:
        if self.compiled is not None:
            try:
                loss = self.compiled(inputs, weights)
                loss.backward()
                return loss
            except torch._dynamo.exc.TorchDynamoException as error:
                warn(f"compiling failed, so steps run eagerly: {describe_error(error)}")
                self.compiled = None
                self.state.updater.clear_gradients()
        loss = self.eager(inputs, weights, step)
        loss.backward()
        return loss
