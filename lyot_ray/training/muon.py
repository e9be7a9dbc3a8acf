"""Muon (Keller Jordan and others, 2024) in the weights' own precision.

`torch.optim.Muon` works in bfloat16, which a CPU without native support runs so slowly that the
update costs as much as the narrow model's forward and backward passes.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

# The method's published quintic: five rounds push every singular value to about 1.
LINEAR, CUBIC, QUINTIC = 3.4445, -4.7750, 2.0315
ROUNDS = 5

ADAMW_UPDATE_RMS = 0.2
"""Updates are scaled to AdamW's typical size, so that rates carry over between the two."""


def orthogonalized(matrices: Tensor) -> Tensor:
    """Newton-Schulz iteration on a stack of matrices that are no wider than tall."""
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(ROUNDS):
        gram = x.mT.bmm(x)  # a CPU is slower where it is the second factor that is transposed
        x = x.baddbmm(x, gram.baddbmm(gram, gram, beta=CUBIC, alpha=QUINTIC), beta=LINEAR)
    return x


class Float32Muon(torch.optim.Optimizer):
    def __init__(self, matrices: list[Any], lr: float, momentum: float, decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "momentum": momentum, "weight_decay": decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for weight in group["params"]:
            state = self.state[weight]
            if not state:
                state["velocity"] = torch.zeros_like(weight)
            state["velocity"].lerp_(weight.grad, 1 - group["momentum"])
            nesterov = weight.grad.lerp(state["velocity"], group["momentum"])
            pair = (weight.T, nesterov.T) if len(weight) < weight.shape[1] else (weight, nesterov)
            by_shape[pair[0].shape].append(pair)
        for shape, pairs in by_shape.items():
            updates = orthogonalized(torch.stack([direction for _, direction in pairs]))
            size = group["lr"] * ADAMW_UPDATE_RMS * shape[0] ** 0.5
            if isinstance(size, Tensor):  # `alpha` would fetch it from the GPU
                updates, size = updates * size, 1
            kept = 1 - group["lr"] * group["weight_decay"]
            for (weight, _), update in zip(pairs, updates, strict=True):
                weight.mul_(kept).sub_(update, alpha=size)
