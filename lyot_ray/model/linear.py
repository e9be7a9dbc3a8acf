"""Matrices that all the passes of a rollout share."""

from collections import defaultdict
from typing import Any, Self

import torch
from torch import Tensor, nn

from lyot_ray.model.casting import cast
from lyot_ray.model.private import private

MATRICES_AT_ONCE = 8
BACKWARD_ID = private("torch._C:_current_graph_task_id")

Factors = dict[int, list[tuple[Tensor, Tensor]]]
"""By the call of autograd that noted them, as a user's loss may take a gradient of its own."""


class Reused:
    """A matrix, or a batch of them, that is cast once and that many thin products share.

    Autograd would build a gradient of the matrix's full size for each product, then add them up.
    With `defers`, each product only notes its two thin factors, and one multiplication sums all.
    """

    def __init__(self, matrix: Tensor, *, defers: bool = True) -> None:
        self.matrix = self._shared = cast(matrix)
        self._factors: Factors | None = None
        has_gradient = matrix.requires_grad and torch.is_grad_enabled()
        if defers and has_gradient and BACKWARD_ID and not torch.compiler.is_compiling():
            self._factors = defaultdict(list)
            self._shared = _SumFactors.apply(self.matrix, self._factors)

    def times(self, thin: Tensor, plus: Tensor | None = None, transposed: bool = False) -> Tensor:
        """`thin @ matrix` or `thin @ matrix.mT`. Only a single matrix takes a `plus` to add."""
        if self._factors is None:
            return _product(thin, self._shared, plus, transposed)
        if thin.dtype != self.matrix.dtype:
            thin = thin.to(self.matrix.dtype)
        product: Tensor = _NoteFactors.apply(thin, self._shared, plus, transposed, self._factors)
        return product


class Linear:
    """A layer's projection, with a weight of [input, output]."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, *, defers: bool = True) -> None:
        self.weight, self.bias = Reused(weight, defers=defers), None if bias is None else cast(bias)

    @classmethod
    def of(cls, layer: Any, *, defers: bool = True) -> Self:
        """That of torch's `Linear`, or of GPT-2's `Conv1D`."""
        weight = cast(layer.weight)
        return cls(weight.T if isinstance(layer, nn.Linear) else weight, layer.bias, defers=defers)

    def __call__(self, inputs: Tensor) -> Tensor:
        if inputs.ndim == 2:
            return self.weight.times(inputs, self.bias)
        outputs = self.weight.times(inputs.reshape(-1, inputs.shape[-1]), self.bias)
        return outputs.view(*inputs.shape[:-1], outputs.shape[-1])


def _product(thin: Tensor, matrix: Tensor, plus: Tensor | None, transposed: bool) -> Tensor:
    matrix = matrix.mT if transposed else matrix
    return thin @ matrix if plus is None else torch.addmm(plus, thin, matrix)


class _NoteFactors(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, thin: Tensor, matrix: Tensor, plus: Tensor | None, transposed: bool, factors: Any
    ) -> Tensor:
        ctx.save_for_backward(thin, matrix)
        ctx.transposed, ctx.factors = transposed, factors
        return _product(thin, matrix, plus, transposed)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        thin, matrix = ctx.saved_tensors
        ctx.factors[BACKWARD_ID()].append((gradient, thin) if ctx.transposed else (thin, gradient))
        for_thin, _, for_plus, *_ = ctx.needs_input_grad
        of_thin = _product(gradient, matrix, None, not ctx.transposed) if for_thin else None
        return of_thin, None, gradient if for_plus else None, None, None


class _SumFactors(torch.autograd.Function):
    """Autograd runs this backward after those of all products, which are its consumers."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, factors: Factors) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.factors, ctx.is_transposed = factors, matrix.ndim == 2 and matrix.stride(1) != 1
        return matrix.view_as(matrix)

    @staticmethod
    def backward(ctx: Any, second_order: Tensor | None) -> tuple[Tensor | None, None]:
        factors = ctx.factors[BACKWARD_ID()]
        ctx.factors.clear()
        if not factors:
            return second_order, None
        lefts, rights = zip(*factors, strict=True)
        # A gradient that doesn't lie in memory as its weight does would be copied.
        gradient = _summed(rights, lefts).T if ctx.is_transposed else _summed(lefts, rights)
        return gradient if second_order is None else gradient + second_order, None


def _summed(lefts: tuple[Tensor, ...], rights: tuple[Tensor, ...]) -> Tensor:
    """The sum of each `left.mT @ right`."""
    if len(lefts) == 1:
        return lefts[0].mT @ rights[0]
    if lefts[0].ndim == 2 or not lefts[0].is_cpu or torch.is_grad_enabled():
        return torch.cat(lefts, dim=-2).mT @ torch.cat(rights, dim=-2)
    # Joined whole, a large batch's factors would take fresh pages from the system each step.
    *batch, _, width = lefts[0].shape
    total = lefts[0].new_empty(*batch, width, rights[0].shape[-1])
    for start in range(0, len(total), MATRICES_AT_ONCE):
        part = slice(start, start + MATRICES_AT_ONCE)
        left, right = (torch.cat([each[part] for each in side], dim=-2) for side in (lefts, rights))
        torch.matmul(left.mT, right, out=total[part])
    return total
