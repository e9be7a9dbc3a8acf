"""The ranks that train one run together. With one worker, none of this touches the network."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from lyot_ray.methods.batch import Batch

T = TypeVar("T")
GLOO_FAILURE = re.compile(r"\[\S*gloo/\S+\.(cc|h):\d+\]|^Gloo \w+ failed")
"""Gloo raises a plain RuntimeError, which names the line of its own source."""


def is_a_lost_peer(error: BaseException) -> bool:
    is_gloos = isinstance(error, RuntimeError) and GLOO_FAILURE.search(str(error))
    return isinstance(error, distributed.DistError) or bool(is_gloos)


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1

    @classmethod
    def of_process_group(cls) -> Self:
        if not distributed.is_initialized():
            return cls()
        return cls(distributed.get_rank(), distributed.get_world_size())

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share(self, batch: Batch) -> tuple[Batch, float]:
        """This rank's part of a step's batch, and its weight in the mean over the ranks."""
        if self.size == 1:
            return batch, 1.0
        first, end = (rank * len(batch) // self.size for rank in (self.rank, self.rank + 1))
        # With too few to go round, a rank still joins in, on a row that counts for nothing.
        return batch.part(slice(first, max(end, first + 1))), (end - first) * self.size / len(batch)

    def data_parallel(self, module: nn.Module, may_skip_weights: bool = False) -> nn.Module:
        """The module, with its gradients averaged across the ranks."""
        if self.size == 1:
            return module
        return DistributedDataParallel(module, find_unused_parameters=may_skip_weights)

    def broadcast_weights(self, module: nn.Module) -> None:
        if self.size > 1:
            for parameter in module.parameters():
                distributed.broadcast(parameter.detach(), src=0)

    def means(self, values: Mapping[str, Tensor]) -> dict[str, float]:
        """Each value's mean over the ranks, in which a rank that lacks it counts as 0."""
        every: list[Any] = [{name: float(value) for name, value in values.items()}] * self.size
        if self.size > 1:
            distributed.all_gather_object(every, every[self.rank])
        names = dict.fromkeys(name for own in every for name in own)
        return {name: sum(own.get(name, 0.0) for own in every) / self.size for name in names}

    def deviation(self, values: Tensor) -> Tensor:
        """The standard deviation of each `values[i]`, taken together with the other ranks'."""
        if self.size == 1:
            return values.flatten(1).std(dim=1)
        sums = torch.stack([values.flatten(1).double().pow(n).sum(dim=1) for n in range(3)])
        distributed.all_reduce(sums)
        count, total, squares = sums
        return ((squares - total**2 / count) / (count - 1)).sqrt().to(values.dtype)

    def wait_for_first(self) -> None:
        self.broadcast(None)

    def broadcast(self, value: T) -> T:
        """Rank 0's value on every rank, so that all decide alike."""
        box: list[Any] = [value]
        if self.size > 1:
            with torch.no_grad():
                distributed.broadcast_object_list(box, src=0)
        agreed: T = box[0]
        return agreed
