"""Quicker forwards for transformers' and peft's layers, which last as long as one rollout."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from lyot_ray.model.casting import autocast_type, cast
from lyot_ray.model.dropout import cheap_dropout, dropout, rate_of
from lyot_ray.model.linear import Linear, Reused
from lyot_ray.model.lora import ADAPTER, is_adapted

Forward = Callable[[Tensor], Tensor]


class StandIns:
    """They cast each weight once, and find its gradient in one product for all the passes."""

    def __init__(self, body: nn.Module | None = None) -> None:
        """With no body, all layers keep their own forwards."""
        self._forwards = dict(_forwards(body)) if body is not None else {}

    @contextmanager
    def in_place(self) -> Iterator[None]:
        for layer, forward in self._forwards.items():
            vars(layer)["forward"] = forward
        try:
            yield
        finally:
            for layer in self._forwards:
                vars(layer).pop("forward", None)


def _forwards(module: Any) -> Iterator[tuple[nn.Module, Forward]]:
    if type(module) in (nn.Linear, Conv1D):
        yield module, _BuiltOnUse(Linear.of, module)
    elif type(module) is nn.Dropout:
        yield module, lambda values: dropout(values, rate_of(module))
    elif is_adapted(module):
        yield module, _BuiltOnUse(_Adapted, module)
        yield from _forwards(module.base_layer)
    else:
        for child in module.children():
            yield from _forwards(child)


class _BuiltOnUse:
    """Autograd then frees a layer's factors as soon as its first pass has gone backward.

    A method may turn gradients or autocast off for some passes, so each mode has its own.
    """

    def __init__(self, build: Callable[[Any], Forward], layer: nn.Module) -> None:
        self._build, self._layer = build, layer
        self._built: dict[tuple[bool, torch.dtype | None], Forward] = {}

    def __call__(self, inputs: Tensor) -> Tensor:
        mode = torch.is_grad_enabled(), autocast_type(inputs)
        if mode not in self._built:
            self._built[mode] = self._build(self._layer)
        return self._built[mode](inputs)


class _Adapted:
    """peft's layer, with the adapter's last product added as it is computed."""

    def __init__(self, layer: Any) -> None:
        self._layer, self._dropout = layer, layer.lora_dropout[ADAPTER]
        self._down = Reused(layer.lora_A[ADAPTER].weight.T)
        self._up = Reused(layer.lora_B[ADAPTER].weight.T * layer.scaling[ADAPTER])

    def __call__(self, inputs: Tensor) -> Tensor:
        layer = self._layer
        if layer.disable_adapters or layer.merged:
            outputs: Tensor = type(layer).forward(layer, inputs)
            return outputs
        rows = cast(inputs.reshape(-1, inputs.shape[-1]))
        low = self._down.times(cheap_dropout(rows, rate_of(self._dropout)))
        outputs = self._up.times(low, plus=layer.base_layer(rows))
        return outputs.view(*inputs.shape[:-1], outputs.shape[-1])
