"""One step on one batch, with no host sync: the gradients, the update and the running average."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Self

import torch
from torch import nn

from lyot_ray.errors import describe_error, warn
from lyot_ray.methods.batch import Batch
from lyot_ray.model.packed import Packed
from lyot_ray.model.private import private
from lyot_ray.model.products import fast_products
from lyot_ray.settings import is_ours
from lyot_ray.training.capture import MOST_GRAPHS, Captured, can_capture
from lyot_ray.training.memory import tokens_at_once
from lyot_ray.training.objective import LOSS, Losses
from lyot_ray.training.state import RunState


class Stepper:
    """`compile` fuses the kernels of each stage's shapes, and `capture` replays them."""

    def __init__(
        self, objective: nn.Module, state: RunState, *, compile: bool = False, capture: bool = False
    ) -> None:
        self.eager, self.state, device = objective, state, state.model.device.type
        most = tokens_at_once(state.config, state.model.device)
        self.tokens_at_once = None if state.model.method.needs_whole_batch() else most
        self.compiled: Callable[[Batch], Losses] | None = None
        if compile:
            mode = "reduce-overhead" if device == "cuda" and not capture else None
            self.compiled = torch.compile(objective, mode=mode, dynamic=False)
            if private("torch._dynamo.config:recompile_limit"):
                more_graphs = torch._dynamo.config.patch(recompile_limit=MOST_GRAPHS)
                self.compiled = more_graphs(self.compiled)
        self.captured = Captured(self._step, most) if capture else None
        self.has_fast_products = True
        """A benchmark's baseline turns this off."""

    @classmethod
    def fastest(cls, objective: nn.Module, state: RunState) -> Self:
        config, method = state.config, state.model.method
        reads_step = config.loss.asks_for("step") or (
            method.loss_takes_step() and not is_ours(method.loss)
        )
        # Any of these would make each step a new graph.
        varies = reads_step or method.reads_values or not config.has_fixed_shapes
        capture = state.model.device.type == "cuda" and config.hardware.cuda_graph
        backbone = state.model.backbone
        if capture and not (
            can_capture(config)
            and (config.model.has_tuned_loop or backbone.agrees_with(Packed, with_gaps=True))
        ):
            capture = False
            warn("this run's step can't be a CUDA graph, so hardware.cuda_graph is ignored")
        compile = config.hardware.compile and not varies
        return cls(objective, state, compile=compile, capture=capture)

    def __call__(
        self, batch: Batch, rate_factor: float = 1.0, step: int = 0, share: float = 1.0
    ) -> Losses:
        """`share` is what this worker's rows weigh, where the workers' batches differ in size."""
        self.state.optimizer.set_rates(rate_factor)
        if self.captured:
            return self.captured(batch)
        return self._step(batch, step, share)

    def _step(self, batch: Batch, step: int = 0, share: float = 1.0) -> Losses:
        *earlier, last = batch.parts(self.tokens_at_once)
        total: Losses = {}

        def backpropagate(part: Batch) -> None:
            add_losses(total, self._backpropagate(part, step, share * len(part) / len(batch)))

        with getattr(self.eager, "no_sync", nullcontext)():
            for rows in earlier:
                backpropagate(batch.part(rows))
        backpropagate(batch.part(last) if earlier else batch)
        self.state.optimizer.apply()
        self.state.update_ema()
        return total

    def _backpropagate(self, batch: Batch, step: int, share: float) -> Losses:
        if self.compiled is not None:
            try:
                losses = _backward(self.compiled(batch), share)
                # A CUDA graph writes its next result over this one.
                return {name: each.clone() for name, each in losses.items()}
            except private("torch._dynamo.exc:TorchDynamoException", RuntimeError) as error:
                warn(f"compiling failed, so steps run eagerly: {describe_error(error)}")
                self.compiled = None
                self.state.optimizer.clear_gradients()
        model, is_autocast = self.state.model, self.state.config.precision == "bf16"
        products = fast_products(model.shape, batch.suffix.device, is_autocast=is_autocast)
        with products if self.has_fast_products else nullcontext():
            return _backward(self.eager(batch, step), share)


def add_losses(total: Losses, losses: Losses) -> None:
    for name, loss in losses.items():
        total[name] = total[name] + loss if name in total else loss


def _backward(losses: Losses, share: float) -> Losses:
    if share != 1:
        losses = {name: each * share for name, each in losses.items()}
    losses[LOSS].backward()
    return losses | {LOSS: losses[LOSS].detach()}
