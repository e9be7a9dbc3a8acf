"""The tuned GPT-2. It computes what `plain.py` does, with less arithmetic and copying."""

import copy
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional
from transformers import DynamicCache

from lyot_ray.methods.batch import Batch
from lyot_ray.model.backend import Backend, Chunk, rows_of
from lyot_ray.model.context import context_memories
from lyot_ray.model.dropout import dropout, rate_of
from lyot_ray.model.linear import Linear, Reused
from lyot_ray.model.narrow import NarrowLayer, is_narrow
from lyot_ray.model.plain import Plain
from lyot_ray.tasks.examples import Ints

REUSE_FROM_VALUES = 1 << 17
"""Below this size, a weight's gradient costs less than the Python that would defer it."""


class Tuned(Backend):
    """A back end that reads the layers' weights, and never calls their `forward`.

    `runs_straight` promises that the batch's suffix is all that will run, once and with no fork
    after the first pass. A narrow layer's backward pass needs that.
    """

    def __init__(
        self, causal_lm: Any, batch: Batch, every_layer: bool = False, runs_straight: bool = False
    ) -> None:
        super().__init__(causal_lm, batch, every_layer)
        self._body, self._has_gradients = causal_lm.transformer, torch.is_grad_enabled()
        self._may_be_narrow = runs_straight or not self._has_gradients
        self._expected_positions = batch.suffix.shape[1] + batch.max_new_tokens.total - 1
        self._memories = context_memories(self._body, batch)
        self._layers: list[NarrowLayer | _Layer] = []
        self._planned = _planned_position_embeddings(self._body, batch)

    def __call__(self, chunk: Chunk) -> Tensor:
        body, (rows, new, _) = self._body, chunk.embeddings.shape
        self._layers = self._layers or self._built_layers()
        hidden = chunk.embeddings + self._position_embeddings(chunk)
        hidden = dropout(hidden, rate_of(body.drop)).flatten(0, 1)
        blocked, outputs = _blocked(chunk), [hidden]
        for layer in self._layers:
            outputs.append(hidden := layer(hidden, blocked))
        states: Tensor = body.ln_f(hidden)
        if self.every_layer:
            states = torch.cat([*outputs[:-1], states], dim=1)
        return states.view(rows, new, -1)

    def fork(self, rows: Ints | None = None) -> Self:
        fork = copy.copy(self)
        fork._layers = [layer.fork(rows) for layer in self._layers]
        fork._memories = [] if self._layers else [rows_of(each, rows) for each in self._memories]
        fork._planned = self._planned if rows is None else {}
        return fork

    @torch.no_grad()
    def detached(self) -> Plain:
        """Keys and values are built now, or their weights would go on getting gradients."""
        cache = DynamicCache(config=self.causal_lm.config)
        for index, (block, layer) in enumerate(zip(self._body.h, self._layers, strict=True)):
            heads = block.attn.c_attn(layer.inputs()).unflatten(2, (3, block.attn.num_heads, -1))
            _, key, value = (each.transpose(1, 2) for each in heads.unbind(2))
            cache.update(key, value, index)
        return Plain.with_cache(self.causal_lm, cache, self.every_layer)

    def _position_embeddings(self, chunk: Chunk) -> Tensor:
        span = chunk.positions.shape[1], chunk.embeddings.shape[1]
        if span in self._planned:
            return self._planned[span]
        return _looked_up(self._body, chunk.positions[:, -span[1] :])

    def _built_layers(self) -> "list[NarrowLayer | _Layer]":
        layers: list[NarrowLayer | _Layer] = []
        with torch.set_grad_enabled(self._has_gradients):  # truncation's first passes have none
            for block, memory in zip(self._body.h, self._memories, strict=True):
                if self._may_be_narrow and is_narrow(block, memory):
                    layers.append(NarrowLayer(block, memory, self._expected_positions))
                else:
                    layers.append(_Layer(block, memory))
        return layers


def _planned_position_embeddings(body: Any, batch: Batch) -> dict[tuple[int, int], Tensor]:
    """Position embeddings for the passes that the placeholders make, by their end and length.

    A lookup for each pass would make a whole table of gradients for each.
    """
    (first, stop), context, width = (
        batch.placeholders,
        batch.context.shape[1],
        batch.suffix.shape[1],
    )
    if first == stop:
        return {}
    positions = torch.arange(context, context + width, device=batch.suffix.device)[None]
    if batch.is_padded:
        positions = positions - batch.padding[:, None]
    ends = [*range(first, stop), width]
    sizes = [end - start for start, end in pairwise([0, *ends])]
    parts = zip(ends, sizes, _looked_up(body, positions).split(sizes, dim=1), strict=True)
    return {(context + end, size): part for end, size, part in parts}


def _looked_up(body: Any, positions: Tensor) -> Tensor:
    # A long but shallow row's filler may lie beyond the last position. Nothing reads it.
    embeddings: Tensor = body.wpe(positions.clamp(max=body.wpe.num_embeddings - 1))
    return embeddings


def _blocked(chunk: Chunk) -> Tensor | None:
    """[row, new position, 1, token]: what each new position may not see, or None if it sees all."""
    new, hidden = chunk.embeddings.shape[1], None
    if chunk.visible is not None:
        hidden = ~chunk.visible[:, None, None]
    if new == 1:
        return hidden
    is_later = chunk.positions[:, None, None] > chunk.positions[:, -new:, None, None]
    return is_later if hidden is None else is_later | hidden


def _linear(weight: Tensor, bias: Tensor) -> Linear:
    return Linear(weight.contiguous(), bias, defers=weight.numel() >= REUSE_FROM_VALUES)


class _Layer:
    """One GPT-2 block as the positions after the context see it.

    A pass has few queries and the context many keys, so no key or value is ever built: the key
    weights are folded into each query, and the value weights applied after the mixing. The key
    bias moves all of a query's scores alike, so the softmax drops it.
    """

    def __init__(self, block: Any, memory: Tensor) -> None:
        attention, mlp = block.attn, block.mlp
        self.block, self.heads = block, attention.num_heads
        self.rows, self.context_length, self.width = memory.shape
        self.memory, self.context = memory, Reused(memory)
        self.earlier: list[Tensor] = []

        query, key, value = attention.c_attn.weight.split(self.width, dim=1)
        query_bias, _, self.value_bias = attention.c_attn.bias.split(self.width)
        self.query = _linear(query, query_bias)
        self.key = Reused(key.T.unflatten(0, (self.heads, -1)) * attention.head_dim**-0.5)
        self.value = Reused(value.unflatten(1, (self.heads, -1)).transpose(0, 1).contiguous())
        self.output = _linear(attention.c_proj.weight, attention.c_proj.bias)
        self.widen = _linear(mlp.c_fc.weight, mlp.c_fc.bias)
        self.narrow = _linear(mlp.c_proj.weight, mlp.c_proj.bias)

    def __call__(self, hidden: Tensor, blocked: Tensor | None) -> Tensor:
        """Takes and returns [row and position, width]."""
        block = self.block
        attended = self.output(self._attend(block.ln_1(hidden), blocked))
        hidden = hidden + dropout(attended, rate_of(block.attn.resid_dropout))
        widened = functional.gelu(self.widen(block.ln_2(hidden)), approximate="tanh")
        return hidden + dropout(self.narrow(widened), rate_of(block.mlp.dropout))

    def inputs(self) -> Tensor:
        """[row, token, width]: the normed inputs so far."""
        return torch.cat([self.memory, *self.earlier], dim=1)

    def fork(self, rows: Ints | None) -> Self:
        fork = copy.copy(self)
        fork.earlier = [rows_of(each, rows) for each in self.earlier]
        if rows is not None:
            fork.rows, fork.memory = len(rows), rows_of(self.memory, rows)
            fork.context = Reused(fork.memory)
        return fork

    def _attend(self, normed: Tensor, blocked: Tensor | None) -> Tensor:
        rows, heads, width = self.rows, self.heads, self.width
        self.earlier.append(normed.view(rows, -1, width))
        suffix = torch.cat(self.earlier, dim=1)

        query = self.query(normed).unflatten(1, (heads, -1)).transpose(0, 1)
        folded = self.key.times(query).transpose(0, 1).reshape(rows, -1, width)
        scores = torch.cat(
            [self.context.times(folded, transposed=True), torch.bmm(folded, suffix.mT)], dim=2
        )
        if blocked is not None:
            by_position = scores.unflatten(1, (-1, heads))
            scores = by_position.masked_fill(blocked, -torch.inf).flatten(1, 2)
        shares, bias = scores.softmax(dim=2), self.value_bias.view(heads, -1)
        if rate := rate_of(self.block.attn.attn_dropout):
            shares = dropout(shares, rate)
            bias = bias * shares.sum(dim=2).view(-1, heads, 1)  # they no longer sum to one

        on_context, on_suffix = shares.split([self.context_length, suffix.shape[1]], dim=2)
        mixed = torch.baddbmm(self.context.times(on_context), on_suffix, suffix)
        values = self.value.times(mixed.view(-1, heads, width).transpose(0, 1))
        return (values.transpose(0, 1) + bias).flatten(1)
