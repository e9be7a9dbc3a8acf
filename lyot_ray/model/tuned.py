"""The tuned latent loop. It computes what `plain.py` does, with less arithmetic and copying."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import GPT2LMHeadModel, GPT2Model

from lyot_ray.model.context import context_memories
from lyot_ray.model.feedback import FeedsBack
from lyot_ray.model.inputs import Inputs
from lyot_ray.model.kernels import Reused
from lyot_ray.model.narrow import NarrowLayer, is_narrow

REUSE_FROM_VALUES = 1 << 17
"""Below this size, a weight's gradient costs less than the Python that would defer it."""


def tuned_states(
    gpt2: GPT2LMHeadModel,
    inputs: Inputs,
    backprop_passes: int | None = None,
    feedback: FeedsBack | None = None,
) -> Tensor:
    """[row, slot, width]: the final hidden state of each slot of the tail.

    With `backprop_passes`, only the prompt and that many passes at the end keep a graph. With no
    `feedback`, a thought is the hidden state itself.
    """
    body = gpt2.transformer
    return tail_states(body, inputs, prompt_memories(body, inputs), backprop_passes, feedback)


def prompt_memories(body: GPT2Model, inputs: Inputs) -> list[Tensor]:
    positions = inputs.positions()[:, : inputs.context.shape[1]]
    return context_memories(body, inputs.context, positions, inputs.padded)


def tail_states(
    body: GPT2Model,
    inputs: Inputs,
    memories: list[Tensor],
    backprop_passes: int | None,
    feedback: FeedsBack | None,
) -> Tensor:
    positions, context_length = inputs.positions(), inputs.context.shape[1]
    slots = inputs.tail.shape[1]
    layers = [
        NarrowLayer(block, memory, slots) if is_narrow(block, memory) else _Layer(block, memory)
        for block, memory in zip(body.h, memories, strict=True)
    ]
    # A long but shallow row's filler may lie beyond the last position. Nothing reads it.
    in_range = positions[:, context_length:].clamp(max=body.config.n_positions - 1)
    sizes = [stop - start for start, stop in inputs.passes]
    by_pass = (each.split(sizes, dim=1) for each in (body.wte(inputs.tail), body.wpe(in_range)))
    first_tracked = len(inputs.passes) - (backprop_passes or len(inputs.passes))

    states: list[Tensor] = []
    by_layer: list[Tensor] = []
    for (start, stop), hidden, placed in zip(inputs.passes, *by_pass, strict=True):
        with torch.set_grad_enabled(torch.is_grad_enabled() and len(states) >= first_tracked):
            if states:
                before = states[-1] if states[-1].shape[1] == 1 else states[-1][:, -1:]
                if feedback is not None:
                    before = feedback(before[:, 0], inputs, start - 1)[:, None]
                hidden = torch.where(inputs.is_thought[:, start:stop, None], before, hidden)
            hidden = body.drop(hidden + placed).flatten(0, 1)
            blocked = _blocked(positions[:, : context_length + stop], stop - start, inputs.padded)
            outputs = []
            for layer in layers:
                outputs.append(hidden := layer(hidden, blocked))
            states.append(body.ln_f(hidden).view(len(inputs), stop - start, -1))
            if inputs.every_layer:
                earlier = [each.view_as(states[-1]) for each in outputs[:-1]]
                by_layer.append(torch.cat([*earlier, states[-1]], dim=2))
    return torch.cat(by_layer or states, dim=1)


def _blocked(positions: Tensor, slots: int, padded: bool) -> Tensor | None:
    """[row, slot, 1, key]: what each of the newest slots may not see, or None if it sees all."""
    if slots == 1 and not padded:
        return None
    key = positions[:, None, None, :]
    return (key < 0) | (key > positions[:, -slots:, None, None])


class _Linear:
    """A GPT-2 projection that every pass applies to a few rows."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.weight, self.bias = weight, bias
        self.reused = Reused(weight) if weight.numel() >= REUSE_FROM_VALUES else None

    def __call__(self, rows: Tensor) -> Tensor:
        if self.reused is None:
            return torch.addmm(self.bias, rows, self.weight)
        return self.reused.times(rows) + self.bias


class _Layer:
    """One GPT-2 block as the tail sees it.

    The tail has few queries and the context many keys, so no key or value is ever built: the key
    weights are folded into each query, and the value weights applied after the mixing. The key
    bias moves all of a query's scores alike, so the softmax drops it.
    """

    def __init__(self, block: Any, memory: Tensor) -> None:
        attention, mlp = block.attn, block.mlp
        self.block, self.heads = block, attention.num_heads
        self.rows, self.context_length, self.width = memory.shape
        self.context = Reused(memory)
        self.earlier: list[Tensor] = []

        query, key, value = attention.c_attn.weight.split(self.width, dim=1)
        query_bias, _, self.value_bias = attention.c_attn.bias.split(self.width)
        self.query = _Linear(query, query_bias)
        self.key = Reused(key.T.unflatten(0, (self.heads, -1)) * attention.head_dim**-0.5)
        self.value = Reused(value.unflatten(1, (self.heads, -1)).transpose(0, 1).contiguous())
        self.output = _Linear(attention.c_proj.weight, attention.c_proj.bias)
        self.widen = _Linear(mlp.c_fc.weight, mlp.c_fc.bias)
        self.narrow = _Linear(mlp.c_proj.weight, mlp.c_proj.bias)

    def __call__(self, hidden: Tensor, blocked: Tensor | None) -> Tensor:
        """Takes and returns [row and slot, width]."""
        block = self.block
        attended = self.output(self._attend(block.ln_1(hidden), blocked))
        hidden = hidden + block.attn.resid_dropout(attended)
        widened = functional.gelu(self.widen(block.ln_2(hidden)), approximate="tanh")
        return hidden + block.mlp.dropout(self.narrow(widened))

    def _attend(self, normed: Tensor, blocked: Tensor | None) -> Tensor:
        rows, heads, width = self.rows, self.heads, self.width
        self.earlier.append(normed.view(rows, -1, width))
        tail = torch.cat(self.earlier, dim=1)

        query = self.query(normed).unflatten(1, (heads, -1)).transpose(0, 1)
        folded = self.key.times(query).transpose(0, 1).reshape(rows, -1, width)
        scores = torch.cat(
            [self.context.times(folded, transposed=True), torch.bmm(folded, tail.mT)], dim=2
        )
        if blocked is not None:
            by_slot = scores.unflatten(1, (-1, heads))
            scores = by_slot.masked_fill(blocked, -torch.inf).flatten(1, 2)
        shares, bias = scores.softmax(dim=2), self.value_bias.view(heads, -1)
        dropout = self.block.attn.attn_dropout
        if dropout.training and dropout.p > 0:
            shares = functional.dropout(shares, dropout.p)
            bias = bias * shares.sum(dim=2).view(-1, heads, 1)  # they no longer sum to one

        on_context, on_tail = shares.split([self.context_length, tail.shape[1]], dim=2)
        mixed = torch.baddbmm(self.context.times(on_context), on_tail, tail)
        values = self.value.times(mixed.view(-1, heads, width).transpose(0, 1))
        return (values.transpose(0, 1) + bias).flatten(1)
