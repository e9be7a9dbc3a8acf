"""Scores of given tokens, with as few logits as can be, since those are most of a step's memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from lyot_ray.errors import InputError
from lyot_ray.methods.transfer import to_device
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.casting import cast, in_full_precision
from lyot_ray.model.changes import has_hooks
from lyot_ray.model.config import LOGITS_AT_ONCE
from lyot_ray.model.lora import TiedHead
from lyot_ray.model.places import real_places

Head = Callable[[Tensor], Tensor]
"""Turns [n, width] states into [n, token] logits."""


def for_real_tokens(
    score: Callable[[Tensor, Tensor], Tensor],
    states: Tensor,
    tokens: Tensor,
    most: int | None = None,
) -> Tensor:
    """A score for each token, and 0 for each -1. `score` takes [n, width] and [n] to [n].

    Padding is skipped if the tokens lie on the host, or as far as the `most` real ones allow.
    """
    if states.shape[:-1] != tokens.shape or tokens.is_floating_point():
        raise InputError(
            f"states of {list(states.shape)} need token ids of {list(states.shape[:-1])}, and not "
            f"{tokens.dtype} {list(tokens.shape)}"
        )
    places = real_places(tokens >= 0, states.device, most)
    states, flat = states.flatten(0, -2), to_device(tokens.flatten(), states.device)
    if places is None:
        scores = score(states, flat.clamp(min=0))
    else:
        scores = score(states.index_select(0, places), flat[places].clamp(min=0))
        scores = scores.new_zeros(len(flat)).index_put((places,), scores)
    return scores.masked_fill(flat < 0, 0).view(tokens.shape)


def surprises(
    backbone: Backbone,
    states: Tensor,
    tokens: Tensor,
    head: Head | None = None,
    *,
    is_pure: bool = False,
) -> Tensor:
    """[n]: minus each token's log-probability, under that head or else the model's own.

    Many tokens go in parts, and all but the last find their logits again for the gradient. That
    takes a head that `is_pure`: it gives a row the same logits in any part and at any time.
    """
    if head is None:
        head = _pure_head(backbone)
        is_pure = head is not None
    logits_of = head or partial(in_full_precision, backbone.head, dtype=backbone.dtype)

    def of_part(states: Tensor, tokens: Tensor) -> Tensor:
        logits = logits_of(states)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        return functional.cross_entropy(logits, tokens, reduction="none")

    rows = max(LOGITS_AT_ONCE // len(backbone.vocabulary), 1)
    if len(tokens) <= rows or not is_pure or not backbone.takes_shortcuts:
        return of_part(states, tokens)
    sizes = [(len(tokens) - 1) % rows + 1, *[rows] * ((len(tokens) - 1) // rows)]
    *earlier, last = zip(states.split(sizes), tokens.split(sizes), strict=True)
    again = partial(checkpoint, of_part, use_reentrant=False, preserve_rng_state=False)
    return torch.cat([*(again(*part) for part in earlier), of_part(*last)])


def _pure_head(backbone: Backbone) -> Head | None:
    """A large head's product, unless it has hooks. Its logits are right but for a shift.

    GPT-2's logits lie near -100, where bf16 has steps of 0.5. So autocast gets centred rows.
    """
    head = backbone.head
    layer: Any = head.base_layer if isinstance(head, TiedHead) else head
    is_stock = type(layer) is nn.Linear and "forward" not in vars(layer)
    if not is_stock or has_hooks(head) or has_hooks(layer) or not backbone.vocabulary.is_large:
        return None
    weight = cast(layer.weight, _centred)

    def logits(states: Tensor) -> Tensor:
        found = functional.linear(states := states.to(weight.dtype), weight, layer.bias)
        return head.with_changes(found, states) if isinstance(head, TiedHead) else found

    return logits


def _centred(weight: Tensor) -> Tensor:
    return weight - weight.detach().mean(dim=0)
