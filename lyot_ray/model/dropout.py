"""Dropout with cheap masks. On a CPU, torch's own take five times as long."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lyot_ray.model.casting import autocast_type

LEVELS = 1 << 16


def rate_of(layer: nn.Module) -> float:
    return layer.p if isinstance(layer, nn.Dropout) and layer.training else 0.0


def has_cheap_masks(tensor: Tensor) -> bool:
    """Runs in float32 keep torch's draws, which their stored epochs were trained with."""
    return tensor.is_cpu and bool(autocast_type(tensor)) and not torch.compiler.is_compiling()


def dropout(values: Tensor, rate: float) -> Tensor:
    if not rate:
        return values
    if has_cheap_masks(values) or not values.is_cpu:
        return cheap_dropout(values, rate)
    return functional.dropout(values, rate)


def cheap_dropout(values: Tensor, rate: float) -> Tensor:
    """One draw of 64 bits decides four values. Its seed comes from torch's generator."""
    if not rate:
        return values
    if not values.is_cpu:
        return torch.native_dropout(values, rate, True)[0]
    dropped, count = min(round(rate * LEVELS), LEVELS - 1), values.numel()
    bits = np.random.SFC64(int(torch.randint(1 << 62, ()))).random_raw(-(-count // 4))
    is_kept = np.asarray(bits).view(np.uint16)[:count] >= dropped
    mask = torch.from_numpy(is_kept.view(np.uint8)).view(values.shape).to(values.dtype)
    return (values * mask).mul_(LEVELS / (LEVELS - dropped))
