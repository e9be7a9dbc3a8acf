"""One optimizer step on one batch, with no host sync."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn
from transformers import GPT2LMHeadModel

from lyot_ray.config.run_config import RunConfig
from lyot_ray.model.inputs import Inputs
from lyot_ray.model.tuned import truncated_readouts, tuned_states
from lyot_ray.training.updater import Updater

MOST_GRAPHS = 64

LatentLoop = Callable[[GPT2LMHeadModel, Inputs], Tensor]


class Objective(nn.Module):
    """The model and its loss as one module, which is what DDP and the compiler wrap."""

    def __init__(
        self, gpt2: GPT2LMHeadModel, config: RunConfig, loop: LatentLoop | None = None
    ) -> None:
        super().__init__()
        self.gpt2, self.loss, self.loop = gpt2, config.loss, loop
        self.backprop_passes, self.bf16 = config.backprop_passes, config.precision == "bf16"
        self.truncates_each_readout = config.truncates_each_readout

    def forward(self, inputs: Inputs, weights: Tensor) -> Tensor:
        if self.bf16:
            with torch.autocast(weights.device.type, torch.bfloat16):
                states = self._readouts(inputs, weights)
        else:
            states = self._readouts(inputs, weights)
        logits = self.gpt2.lm_head(states.to(self.gpt2.lm_head.weight.dtype))
        losses = self.loss(logits.log_softmax(dim=-1), inputs.label, inputs.valid)
        return (losses * weights).sum() / len(inputs)

    def _readouts(self, inputs: Inputs, weights: Tensor) -> Tensor:
        if self.loop is not None:
            return inputs.read(self.loop(self.gpt2, inputs))
        if self.backprop_passes and self.truncates_each_readout:
            return truncated_readouts(self.gpt2, inputs, weights != 0, self.backprop_passes)
        return inputs.read(tuned_states(self.gpt2, inputs, self.backprop_passes))


class Stepper:
    """With `compile`, each stage's shapes get a graph of their own: on a GPU, a CUDA graph."""

    def __init__(self, objective: nn.Module, updater: Updater, compile: bool = False) -> None:
        self.eager, self.updater = objective, updater
        self.compiled: Callable[[Inputs, Tensor], Tensor] | None = None
        if compile:
            torch._dynamo.config.recompile_limit = MOST_GRAPHS
            mode = "reduce-overhead" if updater.parameters[0].is_cuda else None
            self.compiled = torch.compile(objective, mode=mode, dynamic=False)

    def __call__(self, inputs: Inputs, weights: Tensor, rate_factor: float = 1.0) -> Tensor:
        loss = self._backpropagate(inputs, weights)
        self.updater.apply(rate_factor)
        return loss.detach()

    def _backpropagate(self, inputs: Inputs, weights: Tensor) -> Tensor:
        if self.compiled is not None:
            try:
                loss = self.compiled(inputs, weights)
                loss.backward()
                return loss.clone()  # a CUDA graph writes its next result over this one
            except torch._dynamo.exc.TorchDynamoException as error:
                warnings.warn(f"compiling failed, so steps run eagerly: {error}", stacklevel=1)
                self.compiled = None
                self.updater.clear_gradients()
        loss = self.eager(inputs, weights)
        loss.backward()
        return loss
