"""How many passes through the model each row has waited for, one after another."""

import torch
from torch import Tensor

from lyot_ray.model.backend import rows_of
from lyot_ray.tasks.examples import Ints


class Passes:
    """A row counts a pass in which it has a position, and any that a fork of it has one in."""

    def __init__(self, counts: Tensor, parent: "Passes | None" = None) -> None:
        self.counts, self._parent = counts, parent
        self._is_waiting: Tensor | None = None

    def expect(self, mask: Tensor | None) -> None:
        """Notes the rows that have a position in the next pass. `mask` is [row, n], or None."""
        rows = torch.ones_like(self.counts, dtype=torch.bool) if mask is None else mask.any(dim=1)
        self._is_waiting = rows if self._is_waiting is None else self._is_waiting | rows

    def ran(self) -> None:
        if self._is_waiting is not None:
            self._add(self._is_waiting)
            self._is_waiting = None

    def fork(self, rows: Ints | None) -> "Passes":
        return Passes(rows_of(self.counts, rows), self)

    def _add(self, has_run: Tensor) -> None:
        self.counts = self.counts + has_run
        if self._parent:
            self._parent._add(has_run.view(len(self._parent.counts), -1).any(dim=1))
