"""The way from the host to a device."""

from typing import Any

import numpy as np


def to_device(values: Any, device: Any) -> Any:
    """An array, list or tensor as a tensor on that device. The host doesn't wait for the copy."""
    import torch

    if not isinstance(values, torch.Tensor):
        values = torch.from_numpy(np.ascontiguousarray(values))
    if not values.is_cpu or (device := torch.device(device)).type == "cpu":
        return values.to(device)
    if device.type == "cuda":
        values = values.contiguous().pin_memory()  # an expanded tensor can't be pinned
    return values.to(device, non_blocking=True)
