"""Weights in autocast's type, so that they are cast once and not for every product."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

_frozen: Any = WeakTensorKeyDictionary()


def autocast_type(tensor: Tensor) -> torch.dtype | None:
    """The type that products run in on the tensor's device, if autocast is on there."""
    device = tensor.device.type
    if device == "meta" or not torch.is_autocast_enabled(device):
        return None
    return torch.get_autocast_dtype(device)


def cast(tensor: Tensor, prepare: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """The tensor as autocast would give it to a product. A frozen weight's copy is kept.

    `prepare` changes it first, while it still has all its digits.
    """
    if (dtype := autocast_type(tensor)) is None or tensor.dtype != torch.float32:
        return tensor
    if tensor.requires_grad or not isinstance(tensor, nn.Parameter):
        return (prepare(tensor) if prepare else tensor).to(dtype)
    version = dtype, prepare, tensor.device, tensor.data_ptr(), tensor._version
    if tensor not in _frozen or _frozen[tensor][0] != version:
        with torch.inference_mode(False):
            _frozen[tensor] = version, (prepare(tensor) if prepare else tensor).to(dtype)
    copy: Tensor = _frozen[tensor][1]
    return copy
