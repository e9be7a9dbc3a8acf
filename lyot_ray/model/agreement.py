"""Whether a back end computes, for several rows at once, what transformers does for each alone."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from lyot_ray.methods.batch import Batch
from lyot_ray.model.backend import Backend, Chunk

PROMPTS = torch.tensor([9, 2, 6])
"""Each row's tokens in the context."""
PASSES = (1, 1, 1, 3)
"""How many positions each pass adds."""
ENDS = torch.tensor([[1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0], [1, 1, 1, 1, 1, 0]]).bool()
GAPS = torch.tensor([[1, 0, 0, 1, 1, 1], [1, 1, 0, 1, 0, 1], [1, 1, 1, 1, 1, 0]]).bool()
"""Which of those positions are real, in rows that only end early and in rows that also pause."""
WINDOW = 4
"""A window of attention is cut to this, so that the rows reach beyond it."""
TOLERANCE = 2e-3
"""The largest error, as a share of the states' size."""


@torch.no_grad()
def agrees(causal_lm: Any, kind: type[Backend], *, with_gaps: bool) -> bool:
    """The model's weights are replaced, as with small ones most of a layer's work won't show."""
    _give_trained_sizes(causal_lm.eval())
    real = GAPS if with_gaps else ENDS
    batch, embed = _batch(), causal_lm.get_input_embeddings()
    with torch.autocast("cpu", enabled=False):
        try:
            found = _in_passes(kind(causal_lm, batch), batch, embed(batch.suffix), real)
        except Exception:  # a layer may take no packed tokens, or no cache
            return False
        for row, prompt in enumerate(PROMPTS.tolist()):
            tokens = torch.cat([batch.context[row, -prompt:], batch.suffix[row, real[row]]])
            alone = causal_lm.base_model(inputs_embeds=embed(tokens[None]), use_cache=False)
            wanted = alone.last_hidden_state[0, prompt:]
            error = (found[row, real[row]] - wanted).abs().max()
            if not error <= TOLERANCE * wanted.square().mean().sqrt():
                return False
    return True


def _in_passes(backend: Backend, batch: Batch, embeddings: Tensor, real: Tensor) -> Tensor:
    visible = torch.arange(batch.context.shape[1]) >= batch.padding[:, None]
    states = []
    for new, mask in zip(embeddings.split(PASSES, 1), real.split(PASSES, 1), strict=True):
        visible = torch.cat([visible, mask], dim=1)
        states.append(backend(Chunk(new, visible.cumsum(dim=1) - 1, visible, mask)))
    return torch.cat(states, dim=1)


def _give_trained_sizes(causal_lm: Any) -> None:
    """Draws weights with which each product keeps the size of its input."""
    generator = torch.Generator().manual_seed(0)
    for module in causal_lm.base_model.modules():
        for weight in module.parameters(recurse=False):
            if weight.ndim > 1:
                inputs = weight.shape[0 if isinstance(module, Conv1D) else -1]
                deviation = 1.0 if isinstance(module, nn.Embedding) else inputs**-0.5
                weight.normal_(std=deviation, generator=generator)


def _batch() -> Batch:
    rng, prompts = np.random.default_rng(0), PROMPTS.numpy()
    context, suffix = (rng.integers(1, 10, (3, size)) for size in (prompts.max(), sum(PASSES)))
    no_labels = suffix[:, :0], suffix[:, :0], suffix[:, :0]
    return Batch(context, prompts.max() - prompts, suffix, suffix < 0, *no_labels).to("cpu")
