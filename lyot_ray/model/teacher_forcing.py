"""Feeds a rollout a known text, for the states that predict each of its tokens."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from lyot_ray.errors import InputError

if TYPE_CHECKING:
    from lyot_ray.model.rollout import Rollout


def states_before(rollout: Rollout, tokens: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
    """Adds [row, token], in which any may be -1. Returns states, and their places in `tokens`.

    On a CPU those are the real tokens' alone. Any other device would have to be waited for to find
    them, so there every place gets a state.
    """
    if tokens.ndim != 2 or len(tokens) != len(rollout) or tokens.is_floating_point():
        raise InputError(
            f"a text must be token ids as [{len(rollout)}, token], and not {tokens.dtype} "
            f"{list(tokens.shape)}"
        )
    rollout.finish_suffix()
    is_token = tokens >= 0
    in_order = tokens.gather(1, (~is_token).byte().argsort(dim=1, stable=True))
    if tokens.is_cpu:
        in_order = in_order[:, : int(is_token.sum(dim=1).max())]
        row, place = is_token.nonzero(as_tuple=True)
    else:
        every = (torch.arange(size, device=tokens.device) for size in tokens.shape)
        row, place = torch.cartesian_prod(*every).unbind(dim=1)
    first = rollout.state[:, None]
    states = torch.cat([first, rollout.feed(in_order[:, :-1])], dim=1)
    rollout.add(in_order[:, -1:])
    rank = (is_token.cumsum(dim=1) - 1).clamp(min=0)
    return states[row, rank[row, place]], (row, place)
