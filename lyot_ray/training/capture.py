"""A whole step as a CUDA graph, so that its thousands of small kernels never wait for Python."""

from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from lyot_ray.config.run_config import RunConfig
from lyot_ray.methods.batch import Batch
from lyot_ray.settings import is_ours
from lyot_ray.training.objective import Losses
from lyot_ray.training.static import most_tokens, static

MOST_GRAPHS = 64
EAGER_STEPS = 2
"""The steps of each shape before it is recorded, which make the optimizer's state and any code."""


def can_capture(config: RunConfig) -> bool:
    """A replay runs no Python, so nothing in the step may read a value or have a side effect."""
    is_known = is_ours(config.loss.__call__) and is_ours(config.thought.build)
    if not is_known or not config.method.has_static_step():
        return False
    has_back_end = config.model.has_tuned_loop or config.task.sample().is_ragged
    return has_back_end and not config.backprop_passes and config.workers == 1


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    given: list[Tensor]
    losses: Losses


class Captured:
    """Calls `step`, or replays it. It may keep nothing but what it changes in place."""

    def __init__(self, step: Callable[[Batch], Losses], tokens_at_once: int | None) -> None:
        """A batch that would be over `tokens_at_once` once it is rounded up is never replayed."""
        self.step, self.tokens_at_once, self.stream = step, tokens_at_once, torch.cuda.Stream()
        self.pool = torch.cuda.graph_pool_handle()  # one graph runs at a time
        self.graphs: dict[Hashable, _Graph] = {}
        self.seen: dict[Hashable, int] = {}

    def __call__(self, batch: Batch) -> Losses:
        fixed = static(batch)
        if (shape := _shape(fixed)) not in self.graphs:
            is_too_large = self.tokens_at_once and most_tokens(fixed) > self.tokens_at_once
            if is_too_large or len(self.graphs) == MOST_GRAPHS:
                return self.step(batch)
            self.seen[shape] = self.seen.get(shape, 0) + 1
            if self.seen[shape] <= EAGER_STEPS:
                return self.step(fixed)
            self.graphs[shape] = self._recorded(fixed)
        graph, given, losses = self.graphs[shape]
        for buffer, tensor in zip(given, _tensors(fixed), strict=True):
            buffer.copy_(tensor)
        graph.replay()
        return {name: each.clone() for name, each in losses.items()}

    def _recorded(self, batch: Batch) -> _Graph:
        copy, graph = batch.mapped(torch.clone), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
            losses = self.step(copy)
        return _Graph(graph, list(_tensors(copy)), losses)


def _shape(batch: Batch) -> Hashable:
    sizes = tuple(each.shape for each in batch.arrays().values())
    facts = (
        batch.is_padded,
        batch.placeholders,
        batch.thoughts,
        batch.fewest_thoughts,
        batch.most_real,
    )
    return sizes, facts, *map(_shape, batch.others)


def _tensors(batch: Batch) -> Iterator[Tensor]:
    yield from batch.arrays().values()
    for other in batch.others:
        yield from _tensors(other)
