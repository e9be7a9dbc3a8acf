"""Chooses the kernels for large products, by the device's features and never by timing."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from lyot_ray.model.config import WIDE_FROM, ModelConfig
from lyot_ray.model.private import private

TorchDispatchMode: Any = private("torch.utils._python_dispatch:TorchDispatchMode", object)
ONEDNN_LINEAR = private("torch:ops.mkldnn._linear_pointwise")
BF16_FEATURES = ("avx512_bf16", "amx_bf16", "bf16")
ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "linear", "matmul", ATTENTION, f"{ATTENTION}_backward"}
LARGE_FROM_ROWS, LARGE_FROM_TERMS = 8, 1 << 22
"""A smaller product is bound by memory or by the call, whichever library has it."""
WITHOUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""cuDNN's attention plans anew for each shape, and nearly every batch has new ones."""


def fast_products(
    shape: ModelConfig, device: torch.device, *, is_autocast: bool = False
) -> AbstractContextManager[Any]:
    """The context for a pass and for its gradients. Outside it, torch is as it was."""
    if device.type == "cuda":
        without_cudnn: AbstractContextManager[Any] = sdpa_kernel(WITHOUT_CUDNN)
        return without_cudnn
    widens = emulates_bf16(shape, device, is_autocast=is_autocast)
    # Real bf16 products are oneDNN's already, and the mode would slow every other operation.
    uses_onednn = prefers_onednn(shape, device) and (widens or not is_autocast)
    if TorchDispatchMode is object or not (widens or uses_onednn):
        return nullcontext()
    return Products(widens_bf16=widens, uses_onednn=uses_onednn)


def emulates_bf16(shape: ModelConfig, device: torch.device, *, is_autocast: bool) -> bool:
    """Whether a model has products in bf16 that its processor can't compute as such."""
    has_bf16 = is_autocast or (shape.lora is not None and shape.lora.frozen == "bf16")
    if not has_bf16 or device.type != "cpu" or shape.n_embd < WIDE_FROM:
        return False
    return not any(map(torch.cpu.get_capabilities().get, BF16_FEATURES))


def prefers_onednn(shape: ModelConfig, device: torch.device) -> bool:
    """torch gives float32 products to MKL, which uses AVX-512 only on Intel's processors."""
    if device.type != "cpu" or shape.n_embd < WIDE_FROM or not ONEDNN_LINEAR:
        return False
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_f")) and "AMD" in str(features.get("cpu_name"))


class Products(TorchDispatchMode):
    """Takes over matrix products, those of the backward pass too.

    `widens_bf16` multiplies bf16 values in float32 and rounds the result, as bf16 instructions do.
    torch's own way round the missing instructions takes up to 60 times as long.
    """

    def __init__(self, *, widens_bf16: bool = False, uses_onednn: bool = False) -> None:
        super().__init__()
        self.widens_bf16, self.uses_onednn = widens_bf16, uses_onednn

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name not in PRODUCTS or "out" in kwargs or not args[0].is_cpu:
            return func(*args, **kwargs)
        if self.widens_bf16 and args[0].dtype == torch.bfloat16:
            result = func(*map(_widened, args), **{key: _widened(v) for key, v in kwargs.items()})
            if name == ATTENTION:  # its second result is always float32
                return result[0].bfloat16(), result[1]
            if isinstance(result, Tensor):
                return result.bfloat16()
            return tuple(each.bfloat16() for each in result)
        if self.uses_onednn and not kwargs and (found := _by_onednn(name, *args)) is not None:
            return found
        return func(*args, **kwargs)


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype == torch.bfloat16 else value


def _by_onednn(name: str, *args: Any) -> Tensor | None:
    """The result, or None for any but a large float32 product with one matrix."""
    if name == "addmm":
        added, left, right = args
    elif name in ("mm", "matmul", "linear"):
        left, right, added = (*args, None)[:3]
    else:
        return None
    if right.ndim != 2 or any(each is not None and each.dtype != torch.float32 for each in args):
        return None
    weight, rows = right if name == "linear" else right.T, left.shape[:-1].numel()
    if rows < LARGE_FROM_ROWS or rows * weight.numel() < LARGE_FROM_TERMS:
        return None
    if left.shape[-1] != weight.shape[1]:  # torch has the clearer error
        return None
    if not weight.is_contiguous() and not weight.T.is_contiguous():  # or it is ten times slower
        weight = weight.contiguous()
    bias = added.contiguous() if added is not None and added.shape == weight.shape[:1] else None
    product: Tensor = ONEDNN_LINEAR(left.contiguous(), weight, bias, "none", [], "")
    return product if added is None or bias is not None else product.add_(added)
