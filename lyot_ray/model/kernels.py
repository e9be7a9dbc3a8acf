"""Two operations whose stock gradients waste time. Both give the stock result."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# GPT-2's tanh GELU is exactly x * sigmoid(x * (LINEAR + CUBIC * x**2)).
LINEAR = 2 * math.sqrt(2 / math.pi)
CUBIC = 0.044715 * LINEAR


def is_eager(tensor: Tensor) -> bool:
    """The compiler and autocast each need the stock operations."""
    device = tensor.device.type.replace("meta", "cpu")
    return not torch.compiler.is_compiling() and not torch.is_autocast_enabled(device)


def gelu(x: Tensor) -> Tensor:
    """GPT-2's GELU. On a CPU a sigmoid costs a quarter of a tanh, so large inputs use that."""
    small = x.numel() < 1 << 14
    if small or x.device.type != "cpu" or x.element_size() < 4 or torch.compiler.is_compiling():
        return functional.gelu(x, approximate="tanh")
    result: Tensor = _SigmoidGelu.apply(x)
    return result


class _SigmoidGelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        inner = torch.addcmul(x.new_full((), LINEAR), x, x, value=CUBIC).mul_(x)
        if not ctx.needs_input_grad[0]:
            return inner.sigmoid_().mul_(x)
        gate = inner.sigmoid()
        # The slope is gate + gate * (1 - gate) * (3 * inner - 2 * LINEAR * x), built in place.
        slope = inner.sub_(x, alpha=2 * LINEAR / 3)
        torch.ops.aten.sigmoid_backward.grad_input(slope, gate, grad_input=slope)
        ctx.save_for_backward(torch.add(gate, slope, alpha=3, out=slope))
        return gate.mul_(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (slope,) = ctx.saved_tensors
        return gradient * slope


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
        left, right = (torch.cat(side, dim=-2) for side in zip(*ctx.factors, strict=True))
        ctx.factors.clear()
        return left.mT @ right, None
