"""How many passes through the model each row has waited for, one after another."""

import torch
from torch import Tensor

from lyot_ray.model.backend import rows_of
from lyot_ray.tasks.examples import Ints


class Passes:
    """A row counts a pass in which it has a position, and any that a fork of it has one in."""

    def __init__(self, counts: Tensor, parent: "Passes | None" = None) -> None:
        self.counts, self._parent = counts, parent
        self._is_waiting = torch.zeros_like(counts, dtype=torch.bool)

    def expect(self, mask: Tensor | None) -> None:
        """Notes the rows that have a position in the next pass. `mask` is [row, n], or None."""
        self._is_waiting = self._is_waiting | (True if mask is None else mask.any(dim=1))

    def ran(self) -> None:
        self._add(self._is_waiting)
        self._is_waiting = torch.zeros_like(self._is_waiting)

    def fork(self, rows: Ints | None, *, is_waited_for: bool) -> "Passes":
        return Passes(rows_of(self.counts, rows), self if is_waited_for else None)

    def _add(self, has_run: Tensor) -> None:
        self.counts = self.counts + has_run
        if self._parent:
            self._parent._add(has_run.view(len(self._parent.counts), -1).any(dim=1))
