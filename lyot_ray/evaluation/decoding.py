"""What a pretrained model makes of a batch. It keeps no table over its tokens, and stops early."""

import numpy as np
import torch
from torch import Tensor

from lyot_ray.methods.batch import MARKER, Batch, Predictions
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.feedback import FeedsBack
from lyot_ray.model.inputs import Inputs
from lyot_ray.model.plain import latent_states
from lyot_ray.tasks.examples import ABSENT

STATES_AT_ONCE = 256


def text_reading(
    backbone: Backbone, feedback: FeedsBack | None, batch: Batch, *, with_spread: bool
) -> Predictions:
    """Its answer is all that it writes. The spread is at the token after the last `[A]`."""
    inputs = Inputs.of(batch.trimmed(), backbone.device)
    loop = backbone.loop(backbone.causal_lm, inputs)
    states = inputs.read(latent_states(backbone.embeddings, loop, inputs, None, feedback))
    # The readouts that were trimmed repeat the last one.
    readouts = torch.arange(batch.readout.shape[1]).clamp(max=inputs.readout.shape[1] - 1)
    top, of_label = (each[:, readouts] for each in _at_readouts(backbone, states, inputs))
    most = 0 if batch.room.steps is None else backbone.shape.max_new_tokens or batch.room.tokens
    state, eos = states[:, -1], backbone.vocabulary["<eos>"]
    written = inputs.tail.new_full((len(batch), max(most, 1)), ABSENT)
    confidence, before_answer = torch.ones_like(state[:, 0]), state.clone()
    goes_on = torch.ones_like(confidence, dtype=torch.bool)
    for place in range(most):
        logits = backbone.head(state[goes_on])
        best, written[goes_on, place] = logits.max(dim=1)
        confidence[goes_on] *= (best - logits.logsumexp(dim=1)).exp()
        goes_on &= (written[:, place] != eos) & (loop.seen.sum(1) < backbone.shape.n_positions)
        if place + 1 == most or not goes_on.any():
            break
        embedded = backbone.embeddings(written[:, place, None].clamp(min=0))
        state = loop(embedded, goes_on[:, None])[:, 0]
        is_marker = written[:, place] == backbone.vocabulary[MARKER]
        before_answer[is_marker], confidence[is_marker] = state[is_marker], 1.0
    spread = backbone.head(before_answer).softmax(dim=1) if with_spread else state[:, :0]
    found = spread[:, None], written, confidence, top, of_label
    return Predictions(*(np.asarray(each.cpu()) for each in found))


def _at_readouts(backbone: Backbone, states: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
    """A short row repeats its last readout, which is computed once."""
    is_new = inputs.readout.diff(dim=1, prepend=inputs.readout[:, :1] - 1) != 0
    parts = []
    for some, label in zip(
        *(x[is_new].split(STATES_AT_ONCE) for x in (states, inputs.label)), strict=True
    ):
        spreads = backbone.head(some).softmax(dim=1)
        parts.append((spreads.argmax(dim=1), spreads.gather(1, label[:, None].clamp(min=0))[:, 0]))
    own = is_new.flatten().cumsum(dim=0).view_as(is_new) - 1
    top, of_label = (torch.cat(each)[own] for each in zip(*parts, strict=True))
    return top, of_label
