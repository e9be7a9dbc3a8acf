"""A whole step as a CUDA graph, so that its thousands of small kernels never wait for Python."""

from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from lyot_ray.config.run_config import RunConfig
from lyot_ray.methods.batch import ARRAYS
from lyot_ray.model.inputs import Inputs
from lyot_ray.settings import is_ours

MOST_GRAPHS = 64
EAGER_STEPS = 2
"""Of each shape, before it is recorded. They make the optimizer's state, and any compiled code."""


def can_capture(config: RunConfig) -> bool:
    """A replay runs no Python, so nothing in the step may read a value or have a side effect."""
    parts = config.curriculum, config.loss, config.thought
    is_fixed = config.model.has_tuned_loop and config.has_fixed_shapes
    return is_fixed and config.workers == 1 and all(is_ours(type(part)) for part in parts)


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    given: list[Tensor]
    loss: Tensor


class Captured:
    """Calls `step`, or replays it. It may keep nothing but what it changes in place."""

    def __init__(self, step: Callable[[Inputs, Tensor], Tensor]) -> None:
        self.step, self.stream = step, torch.cuda.Stream()
        self.pool = torch.cuda.graph_pool_handle()  # one graph runs at a time
        self.graphs: dict[Hashable, _Graph] = {}
        self.seen: dict[Hashable, int] = {}

    def __call__(self, inputs: Inputs, weights: Tensor) -> Tensor:
        if (shape := _shape(inputs)) not in self.graphs:
            self.seen[shape] = self.seen.get(shape, 0) + 1
            if self.seen[shape] <= EAGER_STEPS or len(self.graphs) == MOST_GRAPHS:
                return self.step(inputs, weights)
            self.graphs[shape] = self._recorded(inputs, weights)
        graph, given, loss = self.graphs[shape]
        for buffer, tensor in zip(given, _tensors(inputs, weights), strict=True):
            buffer.copy_(tensor)
        graph.replay()
        return loss.clone()

    def _recorded(self, inputs: Inputs, weights: Tensor) -> _Graph:
        every_row = torch.arange(len(inputs), device=weights.device)
        copies, graph = (inputs[every_row], weights[every_row]), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
            loss = self.step(*copies)
        return _Graph(graph, list(_tensors(*copies)), loss)


def _shape(inputs: Inputs) -> Hashable:
    own = inputs.context.shape, inputs.readout.shape, inputs.padded, inputs.passes
    return own, *(_shape(rows) for rows, _ in inputs.further)


def _tensors(inputs: Inputs, weights: Tensor) -> Iterator[Tensor]:
    yield from (weights, *(getattr(inputs, name) for name in ARRAYS))
    for rows in inputs.further:
        yield from _tensors(*rows)
