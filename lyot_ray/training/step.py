"""One step on one batch, with no host sync: the gradients, the update and the running average."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Self

import torch
from torch import Tensor, nn

from lyot_ray.errors import describe_error, warn
from lyot_ray.model.inputs import Inputs
from lyot_ray.model.private import private
from lyot_ray.training.capture import MOST_GRAPHS, Captured, can_capture
from lyot_ray.training.state import RunState


class Stepper:
    """`compile` fuses the kernels of each stage's shapes, and `capture` replays them."""

    def __init__(
        self, objective: nn.Module, state: RunState, *, compile: bool = False, capture: bool = False
    ) -> None:
        self.eager, self.state, config = objective, state, state.config
        most = config.tokens_at_once(state.stepped.device.type)
        self.tokens_at_once = None if config.curriculum.may_tie_rows() else most
        self.compiled: Callable[[Inputs, Tensor], Tensor] | None = None
        if compile:
            mode = (
                "reduce-overhead" if state.stepped.device.type == "cuda" and not capture else None
            )
            self.compiled = torch.compile(objective, mode=mode, dynamic=False)
            if private("torch._dynamo.config:recompile_limit"):
                more_graphs = torch._dynamo.config.patch(recompile_limit=MOST_GRAPHS)
                self.compiled = more_graphs(self.compiled)
        self.captured = Captured(self._step) if capture else None

    @classmethod
    def fastest(cls, objective: nn.Module, state: RunState) -> Self:
        config = state.config
        # Either would make each step a new graph.
        varies = config.loss.asks_for("step") or not config.has_fixed_shapes
        capture = state.stepped.device.type == "cuda" and config.hardware.cuda_graph
        if capture and not (capture := can_capture(config)):
            warn("this run's step can't be a CUDA graph, so hardware.cuda_graph is ignored")
        return cls(
            objective, state, compile=config.hardware.compile and not varies, capture=capture
        )

    def __call__(
        self,
        inputs: Inputs,
        weights: Tensor,
        rate_factor: float = 1.0,
        step: int = 0,
        share: float = 1.0,
    ) -> Tensor:
        """`share` is what this worker's rows weigh, where the workers' batches differ in size."""
        self.state.optimizer.set_rates(rate_factor)
        if self.captured:
            return self.captured(inputs, weights)
        return self._step(inputs, weights, step, share)

    def _step(self, inputs: Inputs, weights: Tensor, step: int = 0, share: float = 1.0) -> Tensor:
        *earlier, last = inputs.parts(self.tokens_at_once)

        def loss_of(rows: slice) -> Tensor:
            own = inputs[rows] if earlier else inputs
            return self._backpropagate(own, weights[rows], step, share * len(own) / len(inputs))

        with getattr(self.eager, "no_sync", nullcontext)():
            losses = list(map(loss_of, earlier))
        loss = sum(losses, loss_of(last))
        self.state.optimizer.apply()
        self.state.update_average()
        return loss

    def _backpropagate(self, inputs: Inputs, weights: Tensor, step: int, share: float) -> Tensor:
        if self.compiled is not None:
            try:
                # A CUDA graph writes its next result over this one.
                return _backward(self.compiled(inputs, weights), share).clone()
            except private("torch._dynamo.exc:TorchDynamoException", RuntimeError) as error:
                warn(f"compiling failed, so steps run eagerly: {describe_error(error)}")
                self.compiled = None
                self.state.optimizer.clear_gradients()
        return _backward(self.eager(inputs, weights, step), share)


def _backward(loss: Tensor, share: float) -> Tensor:
    (loss := loss if share == 1 else loss * share).backward()
    return loss.detach()
