"""Matrix products in bf16, on a processor that has no instructions for them."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from lyot_ray.model.config import WIDE_FROM, ModelConfig
from lyot_ray.model.private import private

TorchDispatchMode: Any = private("torch.utils._python_dispatch:TorchDispatchMode", object)
BF16_FEATURES = ("avx512_bf16", "amx_bf16", "bf16")
ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "linear", "matmul", ATTENTION, f"{ATTENTION}_backward"}


def emulates_bf16(shape: ModelConfig, device: torch.device, *, is_autocast: bool) -> bool:
    """Whether a model has products in bf16 that its processor can't compute as such."""
    has_bf16 = is_autocast or (shape.lora is not None and shape.lora.frozen == "bf16")
    if not has_bf16 or device.type != "cpu" or shape.n_embd < WIDE_FROM:
        return False
    return not any(map(torch.cpu.get_capabilities().get, BF16_FEATURES))


def fast_products(
    shape: ModelConfig, device: torch.device, *, is_autocast: bool = False
) -> AbstractContextManager[Any]:
    """The context for a pass and for its gradients."""
    if TorchDispatchMode is object or not emulates_bf16(shape, device, is_autocast=is_autocast):
        return nullcontext()
    return InFloat32()


class InFloat32(TorchDispatchMode):
    """Multiplies bf16 values in float32, and rounds the result, as bf16 instructions do.

    torch's own way round the missing instructions takes up to 60 times as long.
    """

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name not in PRODUCTS or args[0].dtype != torch.bfloat16 or "out" in kwargs:
            return func(*args, **kwargs)
        result = func(*map(_widened, args), **{key: _widened(v) for key, v in kwargs.items()})
        if name == ATTENTION:  # its second result is always float32
            return result[0].bfloat16(), result[1]
        if isinstance(result, Tensor):
            return result.bfloat16()
        return tuple(each.bfloat16() for each in result)


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype == torch.bfloat16 else value
