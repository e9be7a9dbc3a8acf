"""A batch's loss, as its curriculum makes it from passes of the model."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lyot_ray.config.losses import CrossEntropy
from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import InputError
from lyot_ray.methods.batch import MARKER
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.feedback import Feedback
from lyot_ray.model.inputs import Inputs
from lyot_ray.model.truncation import truncated_readouts
from lyot_ray.settings import is_ours
from lyot_ray.training.ranks import Ranks


class Pass(NamedTuple):
    """What a curriculum's `loss` gets from `model(rows)`. The last three take `layers=True`."""

    loss: Tensor
    """The config's, as a weighted mean over the readouts."""
    hidden: Tensor
    """[row, readout, width]"""
    layers: Tensor | None = None
    """[layer, row, slot, width], from the prompt's last token on. The last is after the norm."""
    before_answer: Tensor | None = None
    """[layer, row, width], at `[A]`."""
    deviation: Tensor | None = None
    """[layer]: that of `before_answer` over the rows of all workers, with no gradient."""


class Objective(nn.Module):
    """The model and its loss as one module, which is what DDP and the compiler wrap."""

    def __init__(
        self,
        backbone: Backbone,
        config: RunConfig,
        feedback: Feedback | None = None,
        plain: bool = False,
        ranks: Ranks | None = None,
    ) -> None:
        super().__init__()
        self.backbone, self.feedback, self.loss, self.plain = backbone, feedback, config.loss, plain
        self.curriculum, self.bf16 = config.curriculum, config.precision == "bf16"
        self.backprop_passes, self.ranks = config.backprop_passes, ranks or Ranks()
        self.truncates_prompt = config.layout.prompt_is_a_pass
        self.truncates_each_readout = config.truncates_each_readout
        self.asked = [name for name in ("hidden", "step") if config.loss.asks_for(name)]
        most = config.tokens_at_once(backbone.device.type)
        self.tokens_at_once = most if config.curriculum.may_tie_rows() else None

    def forward(self, inputs: Inputs, weights: Tensor, step: int = 0) -> Tensor:
        batch = (inputs, weights), *inputs.further
        loss = self.curriculum.loss(partial(self._pass, step=step), batch)
        if not isinstance(loss, Tensor) or loss.ndim:
            raise InputError(f"the loss of {self.curriculum.name} must be one number, as a tensor")
        return loss

    def _pass(self, rows: tuple[Inputs, Tensor], layers: bool = False, step: int = 0) -> Pass:
        """Too many rows run in parts, each of which runs again when its gradient is due."""
        (inputs, weights), run = rows, partial(self._part, layers=layers, step=step)
        if len(parts := inputs.parts(self.tokens_at_once)) == 1:
            total, states, by_layer = run(inputs, weights)
        else:
            each = (checkpoint(run, inputs[p], weights[p], use_reentrant=False) for p in parts)
            totals, *others = zip(*each, strict=True)
            total, (states, by_layer) = torch.stack(totals).sum(), map(torch.cat, others)
        if not layers:
            return Pass(total / len(inputs), states)
        by_layer = torch.stack(by_layer.split(self.backbone.shape.n_embd, dim=2))
        marker = (inputs.tail == self.backbone.vocabulary[MARKER]).int().argmax(dim=1)
        before_answer = by_layer.take_along_dim(marker[None, :, None, None], dim=2)[:, :, 0]
        deviation = self.ranks.deviation(before_answer.detach())
        return Pass(total / len(inputs), states, by_layer, before_answer, deviation)

    def _part(
        self, inputs: Inputs, weights: Tensor, layers: bool, step: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The sum of the rows' losses, their states at the readouts, and any at every layer."""
        # Its cache of cast weights lasts as long as any outer autocast, even one that is off.
        bf16 = partial(torch.autocast, weights.device.type, torch.bfloat16, cache_enabled=False)
        with bf16() if self.bf16 else nullcontext():
            if layers:
                found = self._states(replace(inputs, every_layer=True)).to(self.backbone.dtype)
                states = inputs.read(found[..., -self.backbone.shape.n_embd :])
            else:
                found = states = self._readouts(inputs, weights).to(self.backbone.dtype)
        hidden, label, valid = states, inputs.label, inputs.valid
        if self.backbone.shape.pretrained:  # only a labelled token gets logits, as a row of its own
            hidden, label, weights = (x[weights != 0][:, None] for x in (hidden, label, weights))
            listed = len(self.backbone.vocabulary) * (type(self.loss) is not CrossEntropy)
            valid = label[..., None] == torch.arange(listed, device=label.device)
        asked = {name: hidden if name == "hidden" else step for name in self.asked}
        losses = self.loss(self.backbone.head(hidden).log_softmax(dim=-1), label, valid, **asked)
        if (shape := list(getattr(losses, "shape", ()))) != list(weights.shape):
            raise InputError(
                f"{type(self.loss).__name__} must return a loss for each [row, stage], here "
                f"{list(weights.shape)}, and not {shape or 'a scalar'}: the trainer weighs them"
            )
        return (losses * weights).sum(), states, found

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
