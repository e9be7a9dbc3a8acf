"""A narrow GPT-2 block as the suffix sees it, with its backward pass written out.

At this size, autograd's bookkeeping costs more than the arithmetic. So a pass is one node of the
graph, and it only notes the factors of the weights' gradients, which one last node multiplies.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from lyot_ray.model.backend import rows_of
from lyot_ray.model.gelu import gelu_alone_, gelu_with_slope_, is_eager
from lyot_ray.model.private import private
from lyot_ray.tasks.examples import Ints

MOST_MERGED_VALUES = 1 << 15
aten = torch.ops.aten
WITHOUT_VIEW_RECORDS = private("torch._C:_AutoDispatchBelowADInplaceOrView")
SOFTMAX_BACKWARD = private("torch:_softmax_backward_data")


def is_narrow(block: Any, memory: Tensor) -> bool:
    if not WITHOUT_VIEW_RECORDS or not SOFTMAX_BACKWARD:
        return False
    attention = block.attn
    dropouts = attention.attn_dropout, attention.resid_dropout, block.mlp.dropout
    drops = block.training and any(dropout.p for dropout in dropouts)
    is_small = attention.num_heads * attention.embed_dim**2 <= MOST_MERGED_VALUES
    return is_small and not drops and is_eager(memory)


class _Weights(NamedTuple):
    """`fold` is query times key, and `project` is value times output, with heads side by side."""

    gain_1: Tensor
    shift_1: Tensor
    gain_2: Tensor
    shift_2: Tensor
    fold: Tensor
    fold_bias: Tensor
    project: Tensor
    project_bias: Tensor
    widen: Tensor
    widen_bias: Tensor
    narrow: Tensor
    narrow_bias: Tensor


def _merged_weights(block: Any) -> _Weights:
    attention, mlp, by_head = block.attn, block.mlp, (3, block.attn.num_heads, -1)
    (query, key, value), (query_bias, _, value_bias) = (
        part.unflatten(1, by_head).permute(1, 2, 0, 3)
        for part in (attention.c_attn.weight, attention.c_attn.bias[None])
    )
    key, output = key.mT * attention.head_dim**-0.5, attention.c_proj
    return _Weights(
        *(block.ln_1.weight, block.ln_1.bias, block.ln_2.weight, block.ln_2.bias),
        query.bmm(key).transpose(0, 1).flatten(1),
        query_bias.bmm(key).flatten(),
        value.bmm(output.weight.unflatten(0, by_head[1:])).flatten(0, 1),
        output.bias.addmv(output.weight.T, value_bias.flatten()),
        *(mlp.c_fc.weight, mlp.c_fc.bias, mlp.c_proj.weight, mlp.c_proj.bias),
    )


class NarrowLayer:
    """What the passes have in common lies in buffers, which each pass fills further.

    Only a layer that has no gradients can outgrow its `positions`, or fork.
    """

    def __init__(self, block: Any, memory: Tensor, positions: int) -> None:
        weights = _merged_weights(block)
        (rows, context, width), heads = memory.shape, block.attn.num_heads
        seen = memory.new_empty(rows, context + positions, width)
        seen[:, :context] = memory.detach()
        detached = _Weights(*(each.detach() for each in weights))
        self.shared = _Shared(detached, block.ln_1.eps, heads, context, seen)
        self.link = _WeightGradients.apply(self.shared, memory, *weights)
        self.start = context

    def __call__(self, hidden: Tensor, blocked: Tensor | None) -> Tensor:
        """Takes and returns [row and position, width]."""
        start, self.start = self.start, self.start + len(hidden) // len(self.shared.seen)
        if self.start > (seen := self.shared.seen).shape[1]:
            spare = seen.new_empty(len(seen), self.start, seen.shape[2])
            self.shared = replace(self.shared, seen=torch.cat([seen, spare], dim=1))
        hidden, link = _Pass.apply(hidden, self.link, blocked, self.shared, start, self.start)
        self.link = link if link.requires_grad else self.link
        return hidden

    def inputs(self) -> Tensor:
        """[row, token, width]: the normed inputs so far."""
        return self.shared.seen[:, : self.start].contiguous()

    def fork(self, rows: Ints | None) -> Self:
        fork = copy.copy(self)
        fork.shared = replace(self.shared, seen=rows_of(self.shared.seen, rows).clone())
        return fork


@dataclass
class _Shared:
    """`seen` holds the normed inputs, [row, token, width], of the context and the suffix so far.

    Its gradient is `left.mT @ right`, and each pass's backward fills its own rows of those two.
    """

    weights: _Weights
    eps: float
    heads: int
    context: int
    seen: Tensor
    notes: list[tuple[Tensor, ...]] = field(default_factory=list)

    @cached_property
    def factors(self) -> tuple[Tensor, Tensor]:
        rows, tokens, width = self.seen.shape
        size = rows, self.factor_row(tokens)
        return self.seen.new_zeros(*size, tokens), self.seen.new_zeros(*size, width)

    @cached_property
    def transposed(self) -> _Weights:
        return _Weights(*(w.t().contiguous() for w in self.weights))

    def factor_row(self, token: int) -> int:
        return 2 * self.heads * (token - self.context)


def _untracked(function: Callable[..., Any]) -> Callable[..., Any]:
    """Skips autograd's records of views and of changes in place, which a pass has no use for."""

    def call(*arguments: Any) -> Any:
        with WITHOUT_VIEW_RECORDS():
            return function(*arguments)

    return call


class _Pass(torch.autograd.Function):
    """Takes the tokens from `start` to `stop`. The links make later passes go backward first."""

    @staticmethod
    @_untracked
    def forward(
        ctx: Any,
        hidden: Tensor,
        link: Tensor,
        blocked: Tensor | None,
        shared: _Shared,
        start: int,
        stop: int,
    ) -> tuple[Tensor, Tensor]:
        w, eps, seen = shared.weights, shared.eps, shared.seen[:, :stop]
        (tokens, width), rows = hidden.shape, len(seen)
        normed_1, *stats_1 = torch.native_layer_norm(hidden, [width], w.gain_1, w.shift_1, eps)
        seen[:, start:] = normed_1.view(rows, -1, width)
        queries = w.fold_bias.addmm(normed_1, w.fold).view(rows, -1, width)
        scores = queries.bmm(seen.mT)
        if blocked is not None:
            scores.unflatten(1, (stop - start, -1)).masked_fill_(blocked, -torch.inf)
        shares = scores.softmax(dim=2)
        mixed = shares.bmm(seen).view(tokens, -1)
        middle = (hidden + w.project_bias).addmm_(mixed, w.project)
        normed_2, *stats_2 = torch.native_layer_norm(middle, [width], w.gain_2, w.shift_2, eps)
        active = w.widen_bias.addmm(normed_2, w.widen)
        if any(ctx.needs_input_grad):
            ctx.save_for_backward(hidden)
            ctx.attention = shared, start, stop, seen, stats_1, normed_1, queries, shares, mixed
            ctx.mlp = middle, stats_2, normed_2, gelu_with_slope_(active), active
        else:
            gelu_alone_(active)
        return (middle + w.narrow_bias).addmm_(active, w.narrow), link.new_empty(())

    @staticmethod
    @_untracked
    def backward(ctx: Any, d_output: Tensor, d_link: Tensor) -> tuple[Tensor | None, ...]:
        shared, start, stop, seen, stats_1, normed_1, queries, shares, mixed = ctx.attention
        middle, stats_2, normed_2, slope, active = ctx.mlp
        w, back, (hidden,) = shared.weights, shared.transposed, ctx.saved_tensors
        (tokens, width), every = hidden.shape, [True] * 3

        d_widened = d_output.mm(back.narrow).mul_(slope)
        d_middle, *d_norm_2 = aten.native_layer_norm_backward.default(
            d_widened.mm(back.widen), middle, [width], *stats_2, w.gain_2, w.shift_2, every
        )
        d_mixed = d_middle.add_(d_output).mm(back.project).view_as(queries)
        d_scores = SOFTMAX_BACKWARD(d_mixed.bmm(seen.mT), shares, 2, shares.dtype)
        d_queries = d_scores.bmm(seen).view(tokens, -1)

        (left, right), first, last = shared.factors, *map(shared.factor_row, (start, stop))
        torch.cat([shares, d_scores], dim=1, out=left[:, first:last, :stop])
        torch.cat([d_mixed, queries], dim=1, out=right[:, first:last])
        d_seen = left[:, first:, start:stop].mT.bmm(right[:, first:]).view(tokens, width)
        d_hidden, *d_norm_1 = aten.native_layer_norm_backward.default(
            d_seen.addmm_(d_queries, back.fold),
            hidden,
            [width],
            *stats_1,
            w.gain_1,
            w.shift_1,
            every,
        )
        linears = normed_1, d_queries, mixed, d_middle, normed_2, d_widened, active, d_output
        shared.notes.append((*d_norm_1, *d_norm_2, *linears))
        return d_hidden.add_(d_middle), d_link, None, None, None, None


class _WeightGradients(torch.autograd.Function):
    """The first pass is linked to this node, so its backward runs after all of theirs."""

    @staticmethod
    def forward(ctx: Any, shared: _Shared, memory: Tensor, *_: Tensor) -> Tensor:
        ctx.shared = shared
        return memory.new_empty(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        shared = ctx.shared
        (left, right), noted = shared.factors, list(zip(*shared.notes, strict=True))
        shared.notes.clear()
        d_memory = left[:, :, : shared.context].mT.bmm(right)
        gradients = [d_memory, *(torch.stack(by_pass).sum(dim=0) for by_pass in noted[:4])]
        for inputs, d_outputs in zip(noted[4::2], map(torch.cat, noted[5::2]), strict=True):
            gradients += torch.cat(inputs).T.mm(d_outputs), d_outputs.sum(dim=0)
        return None, *gradients
