"""One optimizer step on one batch, with no host sync."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import InputError, describe_error, warn
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.feedback import Feedback
from lyot_ray.model.inputs import Inputs
from lyot_ray.model.truncation import truncated_readouts
from lyot_ray.settings import is_ours
from lyot_ray.training.updater import Updater

MOST_GRAPHS = 64


class Objective(nn.Module):
    """The model and its loss as one module, which is what DDP and the compiler wrap."""

    def __init__(
        self,
        backbone: Backbone,
        config: RunConfig,
        feedback: Feedback | None = None,
        plain: bool = False,
    ) -> None:
        super().__init__()
        self.backbone, self.feedback, self.loss, self.plain = backbone, feedback, config.loss, plain
        self.backprop_passes, self.bf16 = config.backprop_passes, config.precision == "bf16"
        self.truncates_each_readout = config.truncates_each_readout
        self.truncates_prompt = config.layout.prompt_is_a_pass
        self.asked = [name for name in ("hidden", "step") if config.loss.asks_for(name)]

    def forward(self, inputs: Inputs, weights: Tensor, step: int = 0) -> Tensor:
        if self.bf16:
            with torch.autocast(weights.device.type, torch.bfloat16):
                states = self._readouts(inputs, weights)
        else:
            states = self._readouts(inputs, weights)
        states = states.to(self.backbone.dtype)
        log_probs = self.backbone.head(states).log_softmax(dim=-1)
        asked = {name: states if name == "hidden" else step for name in self.asked}
        losses = self.loss(log_probs, inputs.label, inputs.valid, **asked)
        if (shape := list(getattr(losses, "shape", ()))) != list(weights.shape):
            raise InputError(
                f"{type(self.loss).__name__} must return a loss for each [row, stage], here "
                f"{list(weights.shape)}, and not {shape or 'a scalar'}: the trainer weighs them"
            )
        return (losses * weights).sum() / len(inputs)

    def _readouts(self, inputs: Inputs, weights: Tensor) -> Tensor:
        backbone, passes, feedback = self.backbone, self.backprop_passes, self.feedback
        if self.plain:
            return inputs.read(backbone.plain_states(inputs, None, feedback))
        if passes and (self.truncates_prompt or self.truncates_each_readout):
            # A user's loss may read one stage's prediction or state to score another's.
            wanted = (weights != 0) | (not is_ours(type(self.loss)))
            return truncated_readouts(
                backbone, inputs, wanted, passes, feedback, self.truncates_prompt
            )
        return inputs.read(backbone.states(inputs, passes, feedback))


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
