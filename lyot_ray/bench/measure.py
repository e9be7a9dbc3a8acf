"""Time, memory and arithmetic of a piece of work."""

import math
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import torch

from lyot_ray.model.private import private

TorchDispatchMode: Any = private("torch.utils._python_dispatch:TorchDispatchMode", object)
tree_leaves = private("torch.utils._pytree:tree_leaves")

Work = Callable[[], object]


@dataclass(frozen=True)
class Rounds:
    """One quantity, measured in each round."""

    values: Sequence[float]

    @property
    def median(self) -> float:
        return median(self.values)

    def times(self, factor: float) -> "Rounds":
        return Rounds([factor * value for value in self.values])

    def over(self, other: "Rounds") -> "Rounds":
        """The ratio within each round, on which a drifting machine has the least effect."""
        return Rounds([a / b for a, b in zip(self.values, other.values, strict=True)])


def seconds(work: Work) -> float:
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    wait()
    started = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - started


def interleaved(works: Mapping[str, Work], repeats: int, turns: int = 1) -> dict[str, Rounds]:
    """Seconds. The works take turns, so that a drifting machine slows all alike.

    A round is the median of `turns` turns.
    """
    rounds = [
        [{name: seconds(work) for name, work in works.items()} for _ in range(turns)]
        for _ in range(repeats)
    ]
    return {n: Rounds([median(turn[n] for turn in each) for each in rounds]) for n in works}


def matrix_rate(device: str) -> float:
    """The best float32 FLOP/s of a large matrix product, at the current number of threads."""
    size = 8192 if device == "cuda" else 1536
    matrix = torch.randn(size, size, device=device)
    return 2 * size**3 / min(seconds(lambda: matrix @ matrix) for _ in range(6))


def peak_bytes(work: Work) -> float:
    """The most memory that tensors made by the work hold at once. NaN if torch won't tell."""
    if TorchDispatchMode is object or not tree_leaves:
        work()
        return math.nan
    with _Allocations() as allocations:
        work()
    return allocations.peak


class _Allocations(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.held = self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given = _storages((args, kwargs))
        for address, storage in _storages(result).items():
            if address not in given:
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size: int) -> None:
        self.held += size
        self.peak = max(self.peak, self.held)


def _storages(values: Any) -> dict[int, torch.UntypedStorage]:
    tensors = (leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor))
    return {t.untyped_storage().data_ptr(): t.untyped_storage() for t in tensors}
