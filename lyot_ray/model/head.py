"""Scores of given tokens, with as few logits as can be, since those are most of a step's memory."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from lyot_ray.errors import InputError
from lyot_ray.methods.transfer import to_device
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.casting import autocast_type, cast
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


def surprises(backbone: Backbone, head: Head, states: Tensor, tokens: Tensor) -> Tensor:
    """[n]: minus each token's log-probability.

    Many tokens go in parts, and all parts but the last find their logits again for the gradient.
    """

    def of_part(states: Tensor, tokens: Tensor) -> Tensor:
        logits = head(states)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        return functional.cross_entropy(logits, tokens, reduction="none")

    rows = max(LOGITS_AT_ONCE // len(backbone.vocabulary), 1)
    if len(tokens) <= rows or not backbone.takes_shortcuts:
        return of_part(states, tokens)
    sizes = [(len(tokens) - 1) % rows + 1, *[rows] * ((len(tokens) - 1) // rows)]
    *earlier, last = zip(states.split(sizes), tokens.split(sizes), strict=True)
    again = partial(checkpoint, of_part, use_reentrant=False, preserve_rng_state=False)
    return torch.cat([*(again(*part) for part in earlier), of_part(*last)])


def autocast_head(backbone: Backbone) -> Head | None:
    """A large head in autocast's type, whose logits are right but for a shift, or else None.

    GPT-2's logits lie near -100, where bf16 has steps of 0.5. So the mean row is taken out.
    """
    head = backbone.head
    layer = head.base_layer if isinstance(head, TiedHead) else head
    if type(layer) is not nn.Linear or has_hooks(head) or has_hooks(layer):
        return None
    if not backbone.vocabulary.is_large or not autocast_type(layer.weight):
        return None
    weight = cast(layer.weight, _centred)

    def logits(states: Tensor) -> Tensor:
        found = functional.linear(states, weight, layer.bias)
        return head.with_changes(found, states) if isinstance(head, TiedHead) else found

    return logits


def _centred(weight: Tensor) -> Tensor:
    return weight - weight.detach().mean(dim=0)
