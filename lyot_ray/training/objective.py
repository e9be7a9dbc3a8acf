"""A batch's loss, as its curriculum makes it from passes of the model."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lyot_ray.config.run_config import RunConfig
from lyot_ray.curricula.batch import MARKER
from lyot_ray.errors import InputError
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.feedback import Feedback
from lyot_ray.model.inputs import Inputs
from lyot_ray.model.truncation import truncated_readouts
from lyot_ray.settings import is_ours


class Pass(NamedTuple):
    """What a curriculum's `loss` gets from `model(rows)`. The last two take `layers=True`."""

    loss: Tensor
    """The config's, as a weighted mean over the readouts."""
    hidden: Tensor
    """[row, readout, width]"""
    layers: Tensor | None = None
    """[layer, row, slot, width], from the prompt's last token on. The last is after the norm."""
    before_answer: Tensor | None = None
    """[layer, row, width], at `[A]`."""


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
        self.curriculum, self.bf16 = config.curriculum, config.precision == "bf16"
        self.backprop_passes, self.truncates_prompt = (
            config.backprop_passes,
            config.layout.prompt_is_a_pass,
        )
        self.truncates_each_readout = config.truncates_each_readout
        self.asked = [name for name in ("hidden", "step") if config.loss.asks_for(name)]

    def forward(self, inputs: Inputs, weights: Tensor, step: int = 0) -> Tensor:
        batch = (inputs, weights), *inputs.further
        loss = self.curriculum.loss(partial(self._pass, step=step), batch)
        if not isinstance(loss, Tensor) or loss.ndim:
            raise InputError(f"the loss of {self.curriculum.name} must be one number, as a tensor")
        return loss

    def _pass(self, rows: tuple[Inputs, Tensor], layers: bool = False, step: int = 0) -> Pass:
        (inputs, weights), by_layer, before_answer = rows, None, None
        with torch.autocast(weights.device.type, torch.bfloat16) if self.bf16 else nullcontext():
            if layers:
                found = self._states(replace(inputs, every_layer=True)).to(self.backbone.dtype)
                by_layer = torch.stack(found.split(self.backbone.shape.n_embd, dim=2))
                marker = (inputs.tail == self.backbone.vocabulary[MARKER]).int().argmax(dim=1)
                before_answer = by_layer.take_along_dim(marker[None, :, None, None], dim=2)[:, :, 0]
                states = inputs.read(by_layer[-1])
            else:
                states = self._readouts(inputs, weights).to(self.backbone.dtype)
        log_probs = self.backbone.head(states).log_softmax(dim=-1)
        asked = {name: states if name == "hidden" else step for name in self.asked}
        losses = self.loss(log_probs, inputs.label, inputs.valid, **asked)
        if (shape := list(getattr(losses, "shape", ()))) != list(weights.shape):
            raise InputError(
                f"{type(self.loss).__name__} must return a loss for each [row, stage], here "
                f"{list(weights.shape)}, and not {shape or 'a scalar'}: the trainer weighs them"
            )
        return Pass((losses * weights).sum() / len(inputs), states, by_layer, before_answer)

    def _states(self, inputs: Inputs) -> Tensor:
        if self.plain:
            return self.backbone.plain_states(inputs, None, self.feedback)
        return self.backbone.states(inputs, self.backprop_passes, self.feedback)

    def _readouts(self, inputs: Inputs, weights: Tensor) -> Tensor:
        passes = None if self.plain else self.backprop_passes
        if passes and (self.truncates_prompt or self.truncates_each_readout):
            # A user's loss may read one stage's prediction or state to score another's.
            wanted = (weights != 0) | (not is_ours(type(self.loss)))
            return truncated_readouts(
                self.backbone, inputs, wanted, passes, self.feedback, self.truncates_prompt
            )
        return inputs.read(self._states(inputs))
