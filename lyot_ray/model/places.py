"""Where the real tokens lie among padding, found without waiting for a device."""

import torch
from torch import Tensor

from lyot_ray.methods.transfer import to_device


def real_places(is_real: Tensor, device: torch.device, most: int | None = None) -> Tensor | None:
    """Places in the flattened mask that take in all real tokens, or None for all places.

    A mask on the host gives just the real ones. Given the `most` that there can be, a mask on any
    device gives that many, and some of those are padding.
    """
    is_real = is_real.flatten()
    if most is not None:
        return None if most >= len(is_real) else (~is_real).byte().argsort(stable=True)[:most]
    if not is_real.is_cpu or is_real.all():
        return None
    places = is_real.nonzero()[:, 0]
    # Layers take no empty input.
    on_device: Tensor = to_device(places if len(places) else places.new_zeros(1), device)
    return on_device
