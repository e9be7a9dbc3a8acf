"""The tuned pass over the context: all that later positions will read from it, and no more."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import GPT2Model

from lyot_ray.methods.batch import Batch
from lyot_ray.model.casting import cast
from lyot_ray.model.dropout import dropout, rate_of
from lyot_ray.model.gelu import gelu_
from lyot_ray.model.linear import Linear

CHUNK_VALUES = 1 << 21
"""A CPU takes rows in chunks whose widest activation has this many values, to stay in cache."""


def context_memories(body: GPT2Model, batch: Batch) -> list[Tensor]:
    """Each layer's normed input, [row, token, width]. Its keys and values are linear in that.

    Nothing reads the last layer's output at these tokens, so that layer isn't run.
    """
    tokens, padded = batch.context, batch.is_padded
    positions = torch.arange(tokens.shape[1], device=tokens.device)[None]
    if padded:
        positions = positions - batch.padding[:, None]
    project = _first_projection(body, tokens.shape[1])
    blocks = [_Block(block) for block in body.h[:-1]]
    rows = max(1, CHUNK_VALUES // (tokens.shape[1] * 4 * body.config.n_embd))
    if rows >= len(tokens) or tokens.device.type != "cpu" or torch.compiler.is_compiling():
        return _memories(body, blocks, tokens, positions, padded, project)
    parts = (slice(start, start + rows) for start in range(0, len(tokens), rows))
    chunks = [
        _memories(
            body, blocks, tokens[part], positions[part] if padded else positions, padded, project
        )
        for part in parts
    ]
    return [torch.cat(layer) for layer in zip(*chunks, strict=True)]


Projection = Callable[[Tensor, Tensor, Tensor], Tensor]


class _Block:
    """A GPT-2 block whose weights are cast once for all chunks."""

    def __init__(self, block: Any) -> None:
        self.block, attention, mlp = block, block.attn, block.mlp
        layers = attention.c_attn, attention.c_proj, mlp.c_fc, mlp.c_proj
        self.project, self.output, self.widen, self.narrow = (
            Linear.of(layer, defers=False) for layer in layers
        )

    def __call__(self, hidden: Tensor, projected: Tensor, mask: Tensor | None) -> Tensor:
        """`projected` has the queries, keys and values of `hidden`, side by side."""
        attention, mlp = self.block.attn, self.block.mlp
        heads = projected.unflatten(2, (3, attention.num_heads, -1))
        query, key, value = (part.transpose(1, 2) for part in heads.unbind(2))
        mixed = functional.scaled_dot_product_attention(
            query, key, value, mask, rate_of(attention.attn_dropout), is_causal=mask is None
        )
        attended = self.output(mixed.transpose(1, 2).flatten(2))
        hidden = hidden + dropout(attended, rate_of(attention.resid_dropout))
        active = gelu_(self.widen.weight.times(self.block.ln_2(hidden)), mlp.c_fc.bias)
        return hidden + dropout(self.narrow(active), rate_of(mlp.dropout))


def _memories(
    body: GPT2Model,
    blocks: list[_Block],
    tokens: Tensor,
    positions: Tensor,
    padded: bool,
    project: Projection | None,
) -> list[Tensor]:
    mask = _padding_mask(positions, body.wte.weight) if padded else None
    positions = positions.clamp(min=0)
    hidden = dropout(body.wte(tokens) + body.wpe(positions), rate_of(body.drop))
    memories = [body.h[0].ln_1(hidden)]
    for index, block in enumerate(blocks):
        if index == 0 and project is not None:
            projected = project(hidden, tokens, positions)
        else:
            projected = block.project(memories[-1])
        hidden = block(hidden, projected, mask)
        memories.append(body.h[index + 1].ln_1(hidden))
    return memories


def _padding_mask(positions: Tensor, weight: Tensor) -> Tensor:
    """What all layers add to their scores. Padding sees only itself."""
    query, key = positions[:, None, :, None], positions[:, None, None, :]
    sees = (key == query) | ((key < query) & (key >= 0))
    return cast(weight.new_full(sees.shape, -torch.inf).masked_fill_(sees, 0))


def _first_projection(body: GPT2Model, length: int) -> Projection | None:
    """The first layer's queries, keys and values from a table, where that is cheaper.

    A normed sum of two embeddings is the sum of the centred embeddings, times a scale. So each
    embedding is projected once, and a token takes a scaled sum of two rows of that table.
    """
    vocabulary, block = body.config.vocab_size, body.h[0]
    dropped = body.training and body.drop.p > 0
    if dropped or len(body.h) == 1 or 2 * (vocabulary + length) > body.config.n_embd:
        return None
    norm, linear = block.ln_1, block.attn.c_attn
    embeddings = torch.cat([body.wte.weight, body.wpe.weight[:length]])
    table = ((embeddings - embeddings.mean(dim=1, keepdim=True)) * norm.weight) @ linear.weight
    offset = norm.bias @ linear.weight + linear.bias

    def project(hidden: Tensor, tokens: Tensor, positions: Tensor) -> Tensor:
        scale = (hidden.var(dim=-1, correction=0, keepdim=True) + norm.eps).rsqrt()
        rows = torch.stack([tokens, (positions + vocabulary).expand_as(tokens)], dim=-1)
        chosen = scale.new_zeros(*tokens.shape, len(table)).scatter_(-1, rows, 1.0)
        return functional.linear(chosen * scale, table.T, offset)

    return project
