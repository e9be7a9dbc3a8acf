"""The device that a trained model is asked on."""

import torch

from lyot_ray.errors import InputError
from lyot_ray.model.config import WIDE_FROM


def chosen_device(asked: str | torch.device | None, width: int) -> torch.device:
    """The device that was asked for, or else a GPU, if there is one and the model is wide."""
    if asked is None:
        return torch.device("cuda" if width >= WIDE_FROM and torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(asked)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"the device must be cpu, cuda or one such as cuda:1, and not {asked!r}")
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"there is no device {asked}: torch finds {count} GPU(s) here")
    return device
