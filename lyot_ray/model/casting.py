"""Weights in autocast's type, so that they are cast once and not for every product."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

Casts = dict[Any, tuple[Any, Tensor]]
"""Frozen weights' copies, each with the version of the weight that it was made from."""

_kept: ContextVar[Casts | None] = ContextVar("kept casts", default=None)


def autocast_type(tensor: Tensor) -> torch.dtype | None:
    """The type that products run in on the tensor's device, if autocast is on there."""
    device = tensor.device.type
    if device == "meta" or not torch.is_autocast_enabled(device):
        return None
    return torch.get_autocast_dtype(device)


def full_precision(tensor: Tensor) -> AbstractContextManager[Any]:
    """Turns off any autocast on the tensor's device."""
    if autocast_type(tensor):
        return torch.autocast(tensor.device.type, enabled=False)
    return nullcontext()


def in_full_precision(
    layer: Callable[[Tensor], Tensor], inputs: Tensor, dtype: torch.dtype | None = None
) -> Tensor:
    with full_precision(inputs):
        return layer(inputs.to(dtype or inputs.dtype))


@contextmanager
def keeping(casts: Casts) -> Iterator[None]:
    """Frozen weights' copies are kept there. Nothing may edit them through `.data` meanwhile."""
    token = _kept.set(casts)
    try:
        yield
    finally:
        _kept.reset(token)


def cast(tensor: Tensor, prepare: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """The tensor as autocast would give it to a product.

    `prepare` changes it first, while it still has all its digits.
    """
    if (dtype := autocast_type(tensor)) is None or tensor.dtype != torch.float32:
        return tensor
    is_frozen = isinstance(tensor, nn.Parameter) and not tensor.requires_grad
    if not is_frozen or (kept := _kept.get()) is None:
        return (prepare(tensor) if prepare else tensor).to(dtype)
    key, version = (id(tensor), prepare), (dtype, tensor.data_ptr(), tensor._version)
    if key not in kept or kept[key][0] != version:
        kept[key] = version, (prepare(tensor) if prepare else tensor).to(dtype)
    return kept[key][1]
