"""A batch as tensors on the model's device."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lyot_ray.methods.batch import ARRAYS, Batch


@dataclass(frozen=True)
class Inputs:
    """The fields of a `Batch`, and the facts about it that would take a host sync to look up."""

    context: Tensor
    padding: Tensor
    tail: Tensor
    is_thought: Tensor
    readout: Tensor
    label: Tensor
    valid: Tensor
    padded: bool
    passes: tuple[tuple[int, int], ...]
    """Slot ranges of the tail. Each thought starts one, as it needs the output before it."""
    further: tuple[tuple["Inputs", Tensor], ...] = ()
    every_layer: bool = False

    @classmethod
    def of(cls, batch: Batch, device: torch.device | str = "cpu") -> Self:
        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(np.ascontiguousarray(array)).to(device)

        tensors: Any = {name: tensor(getattr(batch, name)) for name in ARRAYS}
        further = tuple((cls.of(rows, device), tensor(weights)) for rows, weights in batch.further)
        starts = np.flatnonzero(batch.is_thought.any(axis=0)).tolist()
        passes = tuple(pairwise([0, *starts, batch.tail.shape[1]]))
        return cls(**tensors, padded=bool(batch.padding.any()), passes=passes, further=further)

    def __len__(self) -> int:
        return len(self.tail)

    def __getitem__(self, rows: slice | Tensor) -> Self:
        further = tuple((inputs[rows], weights[rows]) for inputs, weights in self.further)
        return replace(self, further=further, **{k: getattr(self, k)[rows] for k in ARRAYS})

    def parts(self, most_tokens: int | None) -> list[slice]:
        """Runs of rows, of about one size, that have about so many real tokens or fewer."""
        if most_tokens is None:
            return [slice(None)]
        kinds = self, *(rows for rows, _ in self.further)
        tokens = sum(each.lengths() for each in kinds).cumsum(0).tolist()  # type: ignore[union-attr]
        count = -(-tokens[-1] // most_tokens)
        ends = np.searchsorted(tokens, np.arange(count + 1) * tokens[-1] / count, "right")
        return [slice(*each) for each in pairwise(np.unique(ends).tolist())]

    def lengths(self) -> Tensor:
        """Each row's real tokens."""
        return self.context.shape[1] - self.padding + self.readout.amax(dim=1) + 1

    def first_passes(self, count: int, stop: int) -> Self:
        """At most `count`, of which the last ends at slot `stop`, as do any readouts beyond it."""
        *earlier, (start, _) = (slots for slots in self.passes[:count] if slots[0] < stop)
        return replace(
            self,
            tail=self.tail[:, :stop],
            is_thought=self.is_thought[:, :stop],
            readout=self.readout.clamp(max=stop - 1),
            passes=(*earlier, (start, stop)),
        )

    def positions(self) -> Tensor:
        """[row, token] over context and tail, or one row for all. Padding counts as negative."""
        length = self.context.shape[1] + self.tail.shape[1]
        index = torch.arange(length, device=self.tail.device)[None]
        return index - self.padding[:, None] if self.padded else index

    def read(self, states: Tensor) -> Tensor:
        """[row, stage, ...] from [row, slot, ...]."""
        return states.take_along_dim(self.readout[..., None], dim=1)
