"""One optimizer step on one batch, with no host sync."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from lyot_ray.errors import describe_error, warn
from lyot_ray.model.inputs import Inputs
from lyot_ray.training.updater import Updater

MOST_GRAPHS = 64


class Stepper:
    """With `compile`, each stage's shapes get a graph of their own: on a GPU, a CUDA graph."""

    def __init__(self, objective: nn.Module, updater: Updater, compile: bool = False) -> None:
        self.eager, self.updater = objective, updater
        self.compiled: Callable[[Inputs, Tensor], Tensor] | None = None
        if compile:
            mode = "reduce-overhead" if updater.parameters[0].is_cuda else None
            compiled = torch.compile(objective, mode=mode, dynamic=False)
            self.compiled = torch._dynamo.config.patch(recompile_limit=MOST_GRAPHS)(compiled)

    def __call__(
        self, inputs: Inputs, weights: Tensor, rate_factor: float = 1.0, step: int = 0
    ) -> Tensor:
        loss = self._backpropagate(inputs, weights, step)
        self.updater.apply(rate_factor)
        return loss.detach()

    def _backpropagate(self, inputs: Inputs, weights: Tensor, step: int) -> Tensor:
        if self.compiled is not None:
            try:
                loss = self.compiled(inputs, weights)
                loss.backward()
                return loss.clone()  # a CUDA graph writes its next result over this one
            except torch._dynamo.exc.TorchDynamoException as error:
                warn(f"compiling failed, so steps run eagerly: {describe_error(error)}")
                self.compiled = None
                self.updater.clear_gradients()
        loss = self.eager(inputs, weights, step)
        loss.backward()
        return loss
