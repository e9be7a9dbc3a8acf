"""What a model makes of a batch: its probabilities, and the answer that it writes greedily."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from lyot_ray.evaluation.decoding import text_reading
from lyot_ray.methods.batch import MARKER, Batch, Predictions, Reader
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.feedback import FeedsBack
from lyot_ray.model.inputs import Inputs
from lyot_ray.tasks.examples import ABSENT, Floats, Ints, widened


@contextmanager
def scoring(*modules: nn.Module | None) -> Iterator[None]:
    """No dropout, no teacher forcing and no gradients."""
    modes = {module: module.training for module in modules if module is not None}
    try:
        with torch.inference_mode():
            for module in modes:
                module.eval()
            yield
    finally:
        for module, was_training in modes.items():
            module.train(was_training)


def reader(
    backbone: Backbone, feedback: FeedsBack | None = None, *, with_spread: bool = False
) -> Reader:
    """`with_spread` is for the lens, which wants a pretrained model's probabilities too."""

    def read(batch: Batch) -> Predictions:
        groups = alike_in_length(batch.lengths, backbone.rows_at_once)
        parts = [
            read_rows(backbone, feedback, batch[rows], with_spread=with_spread) for rows in groups
        ]
        return Predictions.joined(parts).rows(np.concatenate(groups).argsort())

    return read


def alike_in_length(lengths: Ints, most: int) -> list[Ints]:
    """Groups of at most so many rows, in none of which a row is padded to over twice its length."""
    order, groups, start = lengths.argsort(kind="stable"), [], 0
    in_order = lengths[order]
    while start < len(order):
        stop = min(start + most, int(np.searchsorted(in_order, 2 * in_order[start], "right")))
        groups.append(np.sort(order[start:stop]))
        start = stop
    return groups


def read_rows(
    backbone: Backbone, feedback: FeedsBack | None, batch: Batch, *, with_spread: bool = False
) -> Predictions:
    """Reads all those rows at once."""
    with scoring(backbone, feedback if isinstance(feedback, nn.Module) else None):
        if backbone.shape.pretrained:
            return text_reading(backbone, feedback, batch, with_spread=with_spread)
        spare = batch.padding.min()
        batch = replace(batch, context=batch.context[:, spare:], padding=batch.padding - spare)
        found = _probabilities(backbone, feedback, batch)
    stages, written = np.split(found, [batch.readout.shape[1] - 1], axis=1)
    if (most_steps := batch.room.steps) is not None:
        is_marker = written.argmax(axis=2) == backbone.vocabulary[MARKER]
        is_marker[:, most_steps] = True
        places = is_marker.argmax(axis=1)[:, None] + 1 + np.arange(batch.room.answer)
        written = np.take_along_axis(written, places[..., None], axis=1)
    is_end = (answer := written.argmax(axis=2)) == backbone.vocabulary["<eos>"]
    is_past = is_end.cumsum(axis=1) > is_end
    confidence = np.where(is_past, 1, written.max(axis=2)).prod(axis=1)
    stages = np.concatenate([stages, written[:, :1]], axis=1)
    return Predictions.of(stages, batch.label, np.where(is_past, ABSENT, answer), confidence)


def _probabilities(backbone: Backbone, feedback: FeedsBack | None, batch: Batch) -> Floats:
    """At the readouts, and then at each further token that there is room for.

    A written token is fed back as a thought is, so the latent loops decode it with their cache.
    """
    if (more := batch.room.tokens - 1) > 0:
        start = batch.readout[:, -1:]
        slot = np.arange(start.max() + more + 1)
        thinks = widened(batch.is_thought, len(slot), False)
        feedback = _Writer(backbone, feedback, batch, thinks)
        batch = replace(
            batch,
            tail=widened(batch.tail, len(slot), 0),
            is_thought=thinks | (slot > start),
            readout=np.concatenate([batch.readout, start + 1 + np.arange(more)], axis=1),
        )
    inputs = Inputs.of(batch, backbone.device)
    states = inputs.read(backbone.states(inputs, None, feedback))
    probabilities: Floats = backbone.head(states).softmax(dim=-1).cpu().numpy()
    return probabilities


class _Writer:
    """Feeds back a row's thoughts, and from its last readout on, its likeliest token."""

    def __init__(
        self, backbone: Backbone, feedback: FeedsBack | None, batch: Batch, thinks: np.ndarray
    ) -> None:
        self.backbone, self.feedback, self.thinks = backbone, feedback, thinks
        self.most_steps, self.start = batch.room.steps, self._tensor(batch.readout[:, -1])
        self.is_answering = torch.zeros_like(self.start, dtype=torch.bool)

    def __call__(self, hidden: Tensor, inputs: Inputs, slot: int) -> Tensor:
        token, marker = self.backbone.head(hidden).argmax(dim=-1), self.backbone.vocabulary[MARKER]
        if self.most_steps is not None:
            is_late = (slot - self.start == self.most_steps) & ~self.is_answering
            token = token.masked_fill(is_late, marker)
            self.is_answering |= (token == marker) & (slot >= self.start)
        written: Tensor = self.backbone.embeddings(token)
        if not self.thinks[:, slot + 1].any():
            return written
        thought = hidden if self.feedback is None else self.feedback(hidden, inputs, slot)
        return torch.where(self._tensor(self.thinks[:, slot + 1, None]), thought, written)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.backbone.device)
