"""Spares padding the head, whose logits are most of a step's memory."""

from collections.abc import Callable

from torch import Tensor

from lyot_ray.errors import InputError


def for_real_tokens(
    score: Callable[[Tensor, Tensor], Tensor], states: Tensor, tokens: Tensor
) -> Tensor:
    """A score for each token, and 0 for each -1. `score` takes [n, width] and [n] to [n].

    Only a CPU skips the padding, as any other device would have to be waited for to find it.
    """
    if states.shape[:-1] != tokens.shape or tokens.is_floating_point():
        raise InputError(
            f"states of {list(states.shape)} need token ids of {list(states.shape[:-1])}, and not "
            f"{tokens.dtype} {list(tokens.shape)}"
        )
    if not tokens.is_cpu:
        scores = score(states.flatten(0, -2), tokens.flatten().clamp(min=0))
        return scores.view(tokens.shape).masked_fill(tokens < 0, 0)
    where = (tokens >= 0).nonzero(as_tuple=True)
    scores = score(states[where], tokens[where])
    return scores.new_zeros(tokens.shape).index_put(where, scores)
