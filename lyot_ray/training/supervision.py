"""The model as a method's `loss` gets it: one that also scores text under the run's settings."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from lyot_ray.config.losses import Loss
from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import InputError
from lyot_ray.methods.batch import MARKER, Batch
from lyot_ray.methods.transfer import to_device
from lyot_ray.model.casting import full_precision, in_full_precision
from lyot_ray.model.head import for_real_tokens, surprises
from lyot_ray.model.latent import LatentModel
from lyot_ray.model.rollout import Rollout
from lyot_ray.settings import is_ours
from lyot_ray.training.memory import tokens_at_once
from lyot_ray.training.ranks import Ranks
from lyot_ray.training.truncation import Truncation, label_states


class Output(NamedTuple):
    """What a curriculum's `loss` gets from `model(rows)`. The last four take `layers=True`."""

    loss: Tensor
    """The config's loss, as a weighted mean over the labels."""
    hidden: Tensor
    """[row, label, width]: the states that predicted the labels."""
    layers: Tensor | None = None
    """[layer, row, position, width], from the prompt's last token on. The last is normed."""
    before_answer: Tensor | None = None
    """[layer, row, width], at `[A]`."""
    deviation: Tensor | None = None
    """[layer]: that of `before_answer` over the rows of all workers, with no gradient."""
    thoughts: Tensor | None = None
    """[row, thought, width], with zeros where a row has fewer."""


@dataclass(frozen=True)
class Supervision:
    """What a run's settings say about scoring labels."""

    loss: Loss
    loss_asks_for: tuple[str, ...]
    truncation: Truncation | None
    tokens_at_once: int | None
    """The limit for one call, where the step can't split its batch."""
    ranks: Ranks

    @classmethod
    def of(cls, config: RunConfig, device: torch.device, ranks: Ranks) -> Self:
        asked = tuple(name for name in ("hidden", "step") if config.loss.asks_for(name))
        most = tokens_at_once(config, device) if config.method.needs_whole_batch() else None
        return cls(config.loss, asked, Truncation.of(config), most, ranks)


class TrainingModel:
    """A view of a `LatentModel` that has all its attributes, and the ways to a loss."""

    def __init__(
        self, model: LatentModel, supervision: Supervision, batch: Batch, step: int
    ) -> None:
        self._model, self._supervision, self._step = model, supervision, step
        bounds = [each.most_real.later for each in (batch, *batch.others) if each.most_real]
        self._most_labels = max(bounds, default=None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def text_loss(self, rollout: Rollout, tokens: Tensor) -> Tensor:
        """Adds [row, token] as text. Returns the config's loss on it, as a mean of rows' means."""
        losses = self.token_losses(rollout.states_before(tokens), tokens)
        counts = to_device((tokens >= 0).sum(dim=1).clamp(min=1), losses.device)
        mean: Tensor = (losses.sum(dim=1) / counts).mean()
        return mean

    def token_losses(self, states: Tensor, tokens: Tensor, head: Any = None) -> Tensor:
        """The config's loss for each token, given the state before it, or 0 for a -1.

        `head` takes the place of the model's own.
        """

        def losses(states: Tensor, tokens: Tensor) -> Tensor:
            return self._losses_of_tokens(states, tokens, head)

        return for_real_tokens(losses, states, tokens, self._most_labels)

    def __call__(self, batch: Batch, layers: bool = False) -> Output:
        """Too many rows run in parts, each of which runs again when its gradient is due."""
        if not isinstance(batch, Batch) or batch.weights is None:
            raise InputError(
                "model(rows) takes one item of the batch of a Curriculum or a Writing: a Method "
                "has model.think(batch) and model.text_loss"
            )
        if len(parts := batch.parts(self._supervision.tokens_at_once)) == 1:
            total, states, *more = self._part(batch, layers)
        else:
            each = (checkpoint(self._part, batch[p], layers, use_reentrant=False) for p in parts)
            totals, *others = zip(*each, strict=True)
            total, (states, *more) = torch.stack(totals).sum(), map(torch.cat, others)
        if not layers:
            return Output(total / len(batch), states)
        by_layer, thoughts = more[0].transpose(0, 1), more[1]
        marker = (batch.suffix == self._model.vocabulary[MARKER]).int().argmax(dim=1)
        before_answer = by_layer.take_along_dim(marker[None, :, None, None], dim=2)[:, :, 0]
        deviation = self._supervision.ranks.deviation(before_answer.detach())
        return Output(total / len(batch), states, by_layer, before_answer, deviation, thoughts)

    def _part(self, batch: Batch, layers: bool) -> tuple[Tensor, ...]:
        """The sum of the rows' losses, their labels' states, and any layers and thoughts."""
        model, truncation = self._model, self._supervision.truncation
        if truncation and truncation.is_for_each_label and not layers:
            # A user's loss may read one stage's prediction or state to score another's.
            wanted = (batch.host.weights != 0) | (not is_ours(self._supervision.loss.__call__))
            states = truncation.each_labels_states(model, batch, wanted)
            return self._sum_over_labels(states, batch), states
        if truncation:
            rollout = truncation.start(model, batch, layers)
        else:
            is_straight = not model.method.has_own_think()
            backend = model.backend(batch, every_layer=layers, runs_straight=is_straight)
            rollout = Rollout(model, batch, backend)
        states = label_states(model.think(rollout)).to(model.dtype)
        total = self._sum_over_labels(states, batch)
        if not layers:
            return total, states
        return total, states, rollout.layers[1:].to(model.dtype).transpose(0, 1), rollout.thoughts

    def _sum_over_labels(self, states: Tensor, batch: Batch) -> Tensor:
        assert batch.weights is not None
        if not self._model.vocabulary.is_large:
            return (self._losses(states, batch.label, batch.valid) * batch.weights).sum()
        rows = batch.on_host
        assert rows.weights is not None
        labels = rows.label.masked_fill(rows.weights == 0, -1)
        return (self.token_losses(states, labels) * batch.weights).sum()

    def _losses_of_tokens(self, states: Tensor, tokens: Tensor, head: Any = None) -> Tensor:
        """The loss gets each token as a row of its own, in which no other token is valid."""
        if is_ours(self._supervision.loss.__call__):  # so all of ours are the cross-entropy
            is_pure = isinstance(head, partial) and is_ours(head.func)
            own = None if head is None else partial(in_full_precision, head)
            return surprises(self._model.backbone, states, tokens, own, is_pure=is_pure)
        listed = len(self._model.vocabulary)
        valid = tokens[:, None, None] == torch.arange(listed, device=tokens.device)
        return self._losses(states[:, None], tokens[:, None], valid, head)[:, 0]

    def _losses(self, states: Tensor, label: Tensor, valid: Tensor, head: Any = None) -> Tensor:
        loss, given = self._supervision.loss, {"hidden": states, "step": self._step}
        asked = {name: given[name] for name in self._supervision.loss_asks_for}
        with full_precision(states):
            logits = self._model.logits(states) if head is None else head(states)
            losses = loss(logits.log_softmax(dim=-1), label, valid, **asked)
        if (shape := list(getattr(losses, "shape", ()))) != list(label.shape):
            raise InputError(
                f"{type(loss).__name__} must return a loss for each [row, stage], here "
                f"{list(label.shape)}, and not {shape or 'a scalar'}: the trainer weighs them"
            )
        return losses
