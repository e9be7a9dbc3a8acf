"""GPT-2's GELU, whose stock kernels waste time on a CPU. This gives the stock result."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lyot_ray.model.casting import autocast_type

# GPT-2's tanh GELU is exactly x * sigmoid(x * (LINEAR + CUBIC * x**2)).
LINEAR = 2 * math.sqrt(2 / math.pi)
CUBIC = 0.044715 * LINEAR

BLOCK_VALUES = 1 << 16
"""The GELU takes several operations, so a thread does them on a block that stays in its cache."""


def is_eager(tensor: Tensor) -> bool:
    """The compiler and autocast each need the stock operations."""
    return not torch.compiler.is_compiling() and not autocast_type(tensor)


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
