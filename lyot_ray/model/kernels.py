"""Two operations whose stock gradients waste time. Both give the stock result."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# GPT-2's tanh GELU is exactly x * sigmoid(x * (LINEAR + CUBIC * x**2)).
LINEAR = 2 * math.sqrt(2 / math.pi)
CUBIC = 0.044715 * LINEAR

BLOCK_VALUES = 1 << 16
"""The GELU takes several operations, so a thread does them on a block that stays in its cache."""

MATRICES_AT_ONCE = 8


def is_eager(tensor: Tensor) -> bool:
    """The compiler and autocast each need the stock operations."""
    device = tensor.device.type.replace("meta", "cpu")
    return not torch.compiler.is_compiling() and not torch.is_autocast_enabled(device)


def gelu_(x: Tensor, bias: Tensor) -> Tensor:
    """GPT-2's GELU of `x + bias`, for a product that feeds one projection and nothing else.

    On a CPU, it overwrites `x` and its own gradient, and uses a sigmoid, which is the cheaper.
    """
    if x.device.type != "cpu" or not is_eager(x):
        return functional.gelu(x + bias.to(x.dtype), approximate="tanh")
    result: Tensor = _Gelu.apply(x, bias)
    return result


def gelu_alone_(x: Tensor) -> None:
    """Turns `x` into its GELU, where no gradient is needed."""
    x.mul_(torch.addcmul(x.new_full((), LINEAR), x, x, value=CUBIC).mul_(x).sigmoid_())


def gelu_with_slope_(x: Tensor, slope: Tensor | None = None) -> Tensor:
    """Turns `x` into its GELU, and returns the slope there."""
    inner = torch.addcmul(x.new_full((), LINEAR), x, x, value=CUBIC).mul_(x)
    gate = inner.sigmoid()
    # The slope is gate + gate * (1 - gate) * (3 * inner - 2 * LINEAR * x).
    inner.sub_(x, alpha=2 * LINEAR / 3)
    torch.ops.aten.sigmoid_backward.grad_input(inner, gate, grad_input=inner)
    x.mul_(gate)
    return torch.add(gate, inner, alpha=3, out=inner if slope is None else slope)


class _Gelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor) -> Tensor:
        ctx.mark_dirty(x)
        rows = max(1, BLOCK_VALUES * torch.get_num_threads() // len(bias))
        blocks = x.view(-1, len(bias)).split(rows)
        if not any(ctx.needs_input_grad):
            for block in blocks:
                gelu_alone_(block.add_(bias))
            return x
        slope = torch.empty_like(x)
        for block, its_slope in zip(blocks, slope.view(-1, len(bias)).split(rows), strict=True):
            gelu_with_slope_(block.add_(bias), its_slope)
        ctx.save_for_backward(slope)
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        (slope,) = ctx.saved_tensors
        return gradient.mul_(slope), gradient.flatten(0, -2).sum(dim=0)


class Reused:
    """A large matrix, or a batch of them, that many thin products share.

    Autograd would build a gradient of the matrix's full size for each product, then add them up.
    Here each product only notes its two thin factors, and one multiplication sums them all.
    """

    def __init__(self, matrix: Tensor) -> None:
        self._factors: list[tuple[Tensor, Tensor]] = []
        self._deferred = matrix.requires_grad and torch.is_grad_enabled() and is_eager(matrix)
        self._matrix = _SumFactors.apply(matrix, self._factors) if self._deferred else matrix

    def times(self, thin: Tensor, *, transposed: bool = False) -> Tensor:
        """`thin @ matrix`, or `thin @ matrix.mT`."""
        if not self._deferred:
            return thin @ (self._matrix.mT if transposed else self._matrix)
        product: Tensor = _NoteFactors.apply(thin, self._matrix, transposed, self._factors)
        return product


class _NoteFactors(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, thin: Tensor, matrix: Tensor, transposed: bool, factors: Any) -> Tensor:
        ctx.save_for_backward(thin, matrix)
        ctx.transposed, ctx.factors = transposed, factors
        return thin @ (matrix.mT if transposed else matrix)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        thin, matrix = ctx.saved_tensors
        ctx.factors.append((gradient, thin) if ctx.transposed else (thin, gradient))
        return gradient @ (matrix if ctx.transposed else matrix.mT), None, None, None


class _SumFactors(torch.autograd.Function):
    """Autograd runs this backward after those of all products, which are its consumers."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, factors: Any) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.factors = factors
        return matrix.view_as(matrix)

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor, None]:
        lefts, rights = zip(*ctx.factors, strict=True)
        ctx.factors.clear()
        if lefts[0].ndim == 2 or not lefts[0].is_cpu:
            return torch.cat(lefts, dim=-2).mT @ torch.cat(rights, dim=-2), None
        # Joined whole, a large batch's factors would take fresh pages from the system each step.
        gradient = lefts[0].new_empty(len(lefts[0]), lefts[0].shape[2], rights[0].shape[2])
        for start in range(0, len(gradient), MATRICES_AT_ONCE):
            part = slice(start, start + MATRICES_AT_ONCE)
            left, right = (torch.cat([f[part] for f in side], dim=1) for side in (lefts, rights))
            torch.bmm(left.mT, right, out=gradient[part])
        return gradient, None
