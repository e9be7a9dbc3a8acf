"""A narrow GPT-2 block as the tail sees it, with its backward pass written out.

At this size, autograd's bookkeeping costs more than the arithmetic. So a pass is one node of the
graph, and it only notes the factors of the weights' gradients, which one last node multiplies.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from lyot_ray.model.kernels import gelu, is_eager

MOST_MERGED_VALUES = 1 << 15
aten = torch.ops.aten


def is_narrow(block: Any, memory: Tensor) -> bool:
    attention = block.attn
    dropouts = attention.attn_dropout, attention.resid_dropout, block.mlp.dropout
    drops = block.training and any(dropout.p for dropout in dropouts)
    is_small = attention.num_heads * attention.embed_dim**2 <= MOST_MERGED_VALUES
    return is_small and not drops and is_eager(memory)


class _Weights(NamedTuple):
    """`fold` is query times key, and `project` is value times output, with heads side by side."""

    memory: Tensor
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


def _merged_weights(block: Any, memory: Tensor) -> _Weights:
    attention, mlp, by_head = block.attn, block.mlp, (3, block.attn.num_heads, -1)
    (query, key, value), (query_bias, _, value_bias) = (
        part.unflatten(1, by_head).permute(1, 2, 0, 3)
        for part in (attention.c_attn.weight, attention.c_attn.bias[None])
    )
    key, output = key.mT * attention.head_dim**-0.5, attention.c_proj
    return _Weights(
        *(memory, block.ln_1.weight, block.ln_1.bias, block.ln_2.weight, block.ln_2.bias),
        query.bmm(key).transpose(0, 1).flatten(1),
        query_bias.bmm(key).flatten(),
        value.bmm(output.weight.unflatten(0, by_head[1:])).flatten(0, 1),
        output.bias.addmv(output.weight.T, value_bias.flatten()),
        *(mlp.c_fc.weight, mlp.c_fc.bias, mlp.c_proj.weight, mlp.c_proj.bias),
    )


class NarrowLayer:
    def __init__(self, block: Any, memory: Tensor) -> None:
        weights = _merged_weights(block, memory)
        notes: list[tuple[Tensor, ...]] = []
        self.anchor = _WeightGradients.apply(notes, *weights)
        self.shared = _Weights(*(each.detach() for each in weights)), block.ln_1.eps, notes
        self.tail = memory.new_empty(len(memory), 0, memory.shape[2])

    def __call__(self, hidden: Tensor, blocked: Tensor | None) -> Tensor:
        """Takes and returns [row and slot, width]."""
        hidden, self.tail = _Pass.apply(hidden, self.tail, self.anchor, blocked, self.shared)
        return hidden


def _scores(queries: Tensor, memory: Tensor, tail: Tensor) -> Tensor:
    return torch.cat([queries.bmm(memory.mT), queries.bmm(tail.mT)], dim=2)


def _mix(shares: Tensor, memory: Tensor, tail: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mixture, and the shares of the context and of the tail."""
    on_context, on_tail = shares.split_with_sizes([memory.shape[1], tail.shape[1]], dim=2)
    return on_context.bmm(memory).baddbmm_(on_tail, tail), on_context, on_tail


class _Pass(torch.autograd.Function):
    """`earlier` holds the tail's normed inputs so far, and comes back with this pass's added."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, earlier: Tensor, _: Tensor, blocked: Tensor | None, shared: Any
    ) -> tuple[Tensor, Tensor]:
        ctx.shared, (w, eps, _notes) = shared, shared
        (tokens, width), rows = hidden.shape, len(earlier)
        normed_1, *stats_1 = torch.native_layer_norm(hidden, [width], w.gain_1, w.shift_1, eps)
        tail = torch.cat([earlier, normed_1.view(rows, -1, width)], dim=1)
        queries = w.fold_bias.addmm(normed_1, w.fold).view(rows, -1, width)
        scores = _scores(queries, w.memory, tail)
        if blocked is not None:
            scores.unflatten(1, (tokens // rows, -1)).masked_fill_(blocked, -torch.inf)
        shares = scores.softmax(dim=2)
        mixed, on_context, on_tail = _mix(shares, w.memory, tail)
        mixed = mixed.view(tokens, -1)
        middle = (hidden + w.project_bias).addmm_(mixed, w.project)
        normed_2, *stats_2 = torch.native_layer_norm(middle, [width], w.gain_2, w.shift_2, eps)
        widened = w.widen_bias.addmm(normed_2, w.widen)
        active = gelu(widened)

        ctx.save_for_backward(hidden, tail)
        ctx.attention = stats_1, normed_1, queries, shares, on_context, on_tail, mixed
        ctx.mlp = middle, stats_2, normed_2, widened, active
        return (middle + w.narrow_bias).addmm_(active, w.narrow), tail

    @staticmethod
    def backward(ctx: Any, d_output: Tensor, d_tail: Tensor) -> tuple[Tensor | None, ...]:
        (w, _, notes), (hidden, tail) = ctx.shared, ctx.saved_tensors
        stats_1, normed_1, queries, shares, on_context, on_tail, mixed = ctx.attention
        middle, stats_2, normed_2, widened, active = ctx.mlp
        (tokens, width), every = hidden.shape, [True] * 3

        d_widened = aten.gelu_backward.default(d_output.mm(w.narrow.T), widened, approximate="tanh")
        d_middle, *d_norm_2 = aten.native_layer_norm_backward.default(
            d_widened.mm(w.widen.T), middle, [width], *stats_2, w.gain_2, w.shift_2, every
        )
        d_mixed = d_middle.add_(d_output).mm(w.project.T).view_as(queries)
        d_shares = _scores(d_mixed, w.memory, tail)
        d_scores = torch._softmax_backward_data(d_shares, shares, 2, shares.dtype)
        d_queries, d_on_context, d_on_tail = _mix(d_scores, w.memory, tail)
        d_queries = d_queries.view(tokens, -1)
        d_tail = d_tail.baddbmm(on_tail.mT, d_mixed).baddbmm_(d_on_tail.mT, queries)
        earlier = tail.shape[1] - tokens // len(tail)
        d_normed = d_tail[:, earlier:].reshape(tokens, width).addmm(d_queries, w.fold.T)
        d_hidden, *d_norm_1 = aten.native_layer_norm_backward.default(
            d_normed, hidden, [width], *stats_1, w.gain_1, w.shift_1, every
        )
        linears = normed_1, d_queries, mixed, d_middle, normed_2, d_widened, active, d_output
        notes.append((on_context, d_on_context, d_mixed, queries, *d_norm_1, *d_norm_2, *linears))
        return d_hidden.add_(d_middle), d_tail[:, :earlier], None, None, None


class _WeightGradients(torch.autograd.Function):
    """Every pass takes this node's output, so its backward runs after all of theirs."""

    @staticmethod
    def forward(ctx: Any, notes: Any, memory: Tensor, *_: Tensor) -> Tensor:
        ctx.notes = notes
        return memory.new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        on_context, d_on_context, d_mixed, queries, *rest = zip(*ctx.notes, strict=True)
        ctx.notes.clear()
        d_memory = torch.cat(on_context + d_on_context, 1).mT.bmm(torch.cat(d_mixed + queries, 1))
        gradients = [d_memory, *(torch.stack(by_pass).sum(dim=0) for by_pass in rest[:4])]
        for inputs, d_outputs in zip(rest[4::2], map(torch.cat, rest[5::2]), strict=True):
            gradients += torch.cat(inputs).T.mm(d_outputs), d_outputs.sum(dim=0)
        return None, *gradients
