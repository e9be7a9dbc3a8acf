"""A back end that goes on with only some rows, so that those which have ended cost nothing."""

import copy
from typing import Self

import numpy as np
from torch import Tensor

from lyot_ray.methods.transfer import to_device
from lyot_ray.model.backend import Backend, Chunk, rows_of
from lyot_ray.tasks.examples import Bools, Ints

WORTH_A_COPY = 0.75
"""The cache is copied once no more than this share of its rows goes on."""


def going_on_with(backend: Backend, goes_on: Bools) -> Backend:
    """The same back end, or one that has dropped the other rows, whose states are then 0."""
    inner, has_row = backend, np.ones_like(goes_on)
    if isinstance(backend, _SomeRows):
        inner, has_row = backend.inner, backend.has_row
    if not 0 < goes_on.sum() <= WORTH_A_COPY * has_row.sum():
        return backend
    return _SomeRows(inner.fork(np.flatnonzero(goes_on[has_row])), goes_on)


class _SomeRows(Backend):
    def __init__(self, inner: Backend, has_row: Bools) -> None:
        self.inner, self.has_row, self.every_layer = inner, has_row, inner.every_layer
        self.skips_padding, self.takes_positions = inner.skips_padding, inner.takes_positions

    def __call__(self, chunk: Chunk) -> Tensor:
        rows = np.flatnonzero(self.has_row)
        embeddings, positions, visible, wanted = chunk
        own = Chunk(
            rows_of(embeddings, rows),
            rows_of(positions.expand(len(embeddings), -1), rows),
            None if visible is None else rows_of(visible, rows),
            None if wanted is None else rows_of(wanted, rows),
        )
        states = self.inner(own)
        zeros = states.new_zeros(len(embeddings), *states.shape[1:])
        return zeros.index_put((to_device(rows, states.device),), states)

    def fork(self, rows: Ints | None = None) -> Self:
        rows = np.arange(len(self.has_row)) if rows is None else rows
        places = self.has_row.cumsum() - 1
        return type(self)(self.inner.fork(places[rows][self.has_row[rows]]), self.has_row[rows])

    def detached(self) -> Self:
        backend = copy.copy(self)
        backend.inner = self.inner.detached()
        return backend
