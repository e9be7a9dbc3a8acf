"""Whether a loop computes, for several rows at once, what transformers does for each row alone."""

from typing import Any

import numpy as np
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from lyot_ray.methods.batch import Batch
from lyot_ray.model.architectures import quietly
from lyot_ray.model.config import ModelConfig
from lyot_ray.model.inputs import Inputs
from lyot_ray.model.packed import Packed
from lyot_ray.model.plain import Plain, latent_states
from lyot_ray.model.pretrained import build_pretrained

Loop = type[Packed] | type[Plain]

PROMPTS, TEXTS = np.array([9, 2, 6]), np.array([3, 1, 2])
"""Each row's tokens before its two thoughts, and after them."""
WINDOW = 4
"""A window of attention is cut to this, so that the rows reach beyond it."""
TOLERANCE = 2e-3
"""As a share of the states' size."""


_chosen: dict[str | None, Loop | None] = {}


def loop_for(shape: ModelConfig) -> Loop | None:
    """The fastest that gives a pretrained model's own results, or None if neither does."""
    if shape.source() not in _chosen:
        with quietly(), torch.random.fork_rng(devices=[]):
            model = build_pretrained(shape.miniature(), seed=0, window=WINDOW)
            agreeing = (loop for loop in (Packed, Plain) if agrees(model, loop))
            _chosen[shape.source()] = next(agreeing, None)
    return _chosen[shape.source()]


@torch.no_grad()
def agrees(model: Any, loop: Loop) -> bool:
    """It replaces the model's weights, as with small ones most of what a layer does won't show."""
    _give_trained_sizes(model.eval())
    inputs, embed = _rows(), model.get_input_embeddings()
    with torch.autocast("cpu", enabled=False):
        try:
            found = latent_states(embed, loop(model, inputs), inputs, None, None)
        except Exception:  # a layer may take no packed tokens, or no cache
            return False
        for row, (prompt, text) in enumerate(zip(PROMPTS, TEXTS, strict=True)):
            given = embed(torch.cat([inputs.context[row, -prompt:], inputs.tail[row, :1]]))[None]
            for slot in range(1, 3 + text):
                if inputs.is_thought[row, slot]:
                    added = _states(model, given)[:, -1:]
                else:
                    added = embed(inputs.tail[row, slot, None])[None]
                given = torch.cat([given, added], dim=1)
            wanted = _states(model, given)[0, prompt:]
            error = (found[row, : len(wanted)] - wanted).abs().max()
            if not error <= TOLERANCE * wanted.square().mean().sqrt():
                return False
    return True


def _states(model: Any, embedded: torch.Tensor) -> torch.Tensor:
    return model.base_model(inputs_embeds=embedded, use_cache=False).last_hidden_state


def _give_trained_sizes(model: Any) -> None:
    """Each product then keeps the size of its input."""
    generator = torch.Generator().manual_seed(0)
    for module in model.base_model.modules():
        for weight in module.parameters(recurse=False):
            if weight.ndim > 1:
                inputs = weight.shape[0 if isinstance(module, Conv1D) else -1]
                deviation = 1.0 if isinstance(module, nn.Embedding) else inputs**-0.5
                weight.normal_(std=deviation, generator=generator)


def _rows() -> Inputs:
    rng, rows, slots = np.random.default_rng(0), len(PROMPTS), 3 + TEXTS.max()
    context, tail = (rng.integers(1, 10, (rows, size)) for size in (PROMPTS.max(), slots))
    is_thought = np.tile(np.isin(np.arange(slots), (1, 2)), (rows, 1))
    readout, padding = (2 + TEXTS)[:, None], PROMPTS.max() - PROMPTS
    return Inputs.of(Batch(context, padding, tail, is_thought, readout, readout, readout < 0))
