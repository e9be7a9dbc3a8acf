"""Batches in a few fixed shapes, which is what a CUDA graph needs."""

from dataclasses import replace
from typing import Any

import numpy as np

from lyot_ray.methods.batch import Batch, RealTokens
from lyot_ray.tasks.examples import ABSENT

ADDED_TOKENS = 2
"""The most that a method with a static step adds to a row, beside its thoughts and its text."""


def static(batch: Batch) -> Batch:
    """The same rows on the same device, with their lengths rounded up and no copy on the host."""
    if batch.is_ragged or batch.weights is None:
        batch = _rounded(batch.host).to(batch.suffix.device)
    return _without_host(batch)


def most_tokens(batch: Batch) -> int:
    """About how many positions a step computes for a static batch."""
    own = sum(batch.most_real or (batch.context.numel(), batch.suffix.numel()))
    return int(own + sum(map(most_tokens, batch.others)))


def rounded_up(length: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on."""
    step = 1 << max((length - 1).bit_length() - 2, 0)
    return -(-length // step) * step


def _rounded(batch: Batch) -> Batch:
    """Added positions are padding or filler, and added labels weigh nothing."""
    spare = rounded_up(batch.context.shape[1]) - batch.context.shape[1]
    changes: dict[str, Any] = {
        "context": np.pad(batch.context, ((0, 0), (spare, 0))),
        "padding": batch.padding + spare,
        "others": tuple(map(_rounded, batch.others)),
    }
    later = int((batch.ends + 1).sum())
    if batch.weights is None:
        later += int((batch.steps != ABSENT).sum() + (batch.answer != ABSENT).sum())
        later += len(batch) * (batch.thoughts + ADDED_TOKENS)
        changes["static_steps"] = _widened(_widened(batch.steps, ABSENT), ABSENT, axis=2)
        changes["static_answer"] = _widened(batch.answer, ABSENT)
    else:
        names = "suffix", "is_thought", "label_positions", "label", "valid", "weights"
        changes |= {name: _widened(getattr(batch, name), 0) for name in names}
    if batch.is_ragged:
        context = batch.context.size - int(batch.padding.sum())
        changes["most_real"] = RealTokens(rounded_up(context), rounded_up(later))
    return replace(batch, **changes)


def _widened(array: np.ndarray, value: int, axis: int = 1) -> np.ndarray:
    widths = [(0, 0)] * array.ndim
    widths[axis] = 0, rounded_up(array.shape[axis]) - array.shape[axis]
    return np.pad(array, widths, constant_values=value)


def _without_host(batch: Batch) -> Batch:
    others = tuple(map(_without_host, batch.others))
    return replace(batch, is_static=True, host=None, solutions=None, others=others)
