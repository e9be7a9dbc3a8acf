"""What a step asks of a GPU, counted without one: the `meta` device has shapes and no values."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from lyot_ray.bench.measure import TorchDispatchMode, tree_leaves
from lyot_ray.config.run_config import RunConfig
from lyot_ray.methods.batch import Batch
from lyot_ray.training.objective import LOSS
from lyot_ray.training.state import RunState

FREE = ("_unsafe_view", "empty", "empty_like", "new_empty", "empty_strided")
"""These launch no kernel, and nor do views."""


class Dispatches(TorchDispatchMode):
    """Counts the operations on the device, and those among them for which the host would wait.

    The host also waits to read a value, but on the `meta` device that raises.
    """

    def __init__(self) -> None:
        super().__init__()
        self.operations: Counter[str] = Counter()
        self.waits: Counter[str] = Counter()

    @contextmanager
    def counting(self) -> Iterator[Self]:
        with self, _FromLists(self.waits):
            yield self

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, result = func.overloadpacket.__name__, func(*args, **(kwargs or {}))
        tensors = [each for each in tree_leaves((args, kwargs, result)) if isinstance(each, Tensor)]
        if any(each.is_meta for each in tensors) and not func.is_view and name not in FREE:
            self.operations[name] += 1
            is_from_host = any(each.is_cpu and each.ndim for each in tensors)
            if is_from_host and not (kwargs or {}).get("non_blocking"):
                self.waits[name] += 1
        return result


class _FromLists(TorchFunctionMode):
    """A list becomes a `meta` tensor with no operation, where a GPU's would be a copy."""

    def __init__(self, waits: Counter[str]) -> None:
        super().__init__()
        self.waits = waits

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result.is_meta and result.numel():
            if func in (torch.tensor, torch.as_tensor) and not isinstance(args[0], Tensor):
                self.waits[func.__name__] += 1
            elif func is Tensor.__getitem__:
                index = args[1] if isinstance(args[1], tuple) else (args[1],)
                self.waits["index"] += any(isinstance(each, list) for each in index)
        return result


def dispatches(config: RunConfig, batch: Batch) -> Dispatches:
    """Those of one forward and backward pass in float32, with the batch's way to the device."""
    config = config.model_copy(update={"precision": "float32", "weight_average": None})
    state = RunState.initial(config)
    state.model.backend(batch[:1].to("cpu"))  # the first choice of a back end takes a trial
    state.model.to(torch.device("meta"))
    with Dispatches().counting() as counted:
        state.objective()(batch.to("meta"))[LOSS].backward()
    return counted
