"""The back end that goes through transformers' own forward, so that any architecture can run."""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from transformers import DynamicCache

from lyot_ray.methods.batch import Batch
from lyot_ray.model.backend import Backend, Chunk, rows_of
from lyot_ray.tasks.examples import Ints


class Plain(Backend):
    """A back end that computes padding too, and keeps transformers' own cache."""

    def __init__(self, causal_lm: Any, batch: Batch, every_layer: bool = False) -> None:
        super().__init__(causal_lm, batch, every_layer)
        self.cache: Any = DynamicCache(config=causal_lm.config)
        self._context: Tensor | None = batch.context

    @classmethod
    def with_cache(cls, causal_lm: Any, cache: Any, every_layer: bool) -> Self:
        backend = cls.__new__(cls)
        backend.causal_lm, backend.every_layer = causal_lm, every_layer
        backend.cache, backend._context = cache, None
        return backend

    def __call__(self, chunk: Chunk) -> Tensor:
        new = chunk.embeddings.shape[1]
        if self._context is not None:
            context, self._context = self.causal_lm.get_input_embeddings()(self._context), None
            chunk = chunk._replace(embeddings=torch.cat([context, chunk.embeddings], dim=1))
        with self.stand_ins.in_place():
            states = forward(
                self.causal_lm, chunk, self.every_layer, cache=self.cache, use_cache=True
            )
        return states[:, -new:]

    def fork(self, rows: Ints | None = None) -> Self:
        # Some kinds of layer update their cache in place.
        fork = self._with_each_tensor(
            lambda each: each.clone() if rows is None else rows_of(each, rows)
        )
        fork._context = None if self._context is None else rows_of(self._context, rows)
        return fork

    def detached(self) -> Self:
        return self._with_each_tensor(Tensor.detach)

    def _with_each_tensor(self, change: Callable[[Tensor], Tensor]) -> Self:
        def changed(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: changed(each) for key, each in value.items()}
            if isinstance(value, list):
                return list(map(changed, value))
            return change(value) if isinstance(value, Tensor) and value.ndim > 1 else value

        backend = copy.copy(self)
        backend.cache = copy.copy(self.cache)
        backend.cache.layers = list(map(copy.copy, self.cache.layers))
        for layer in backend.cache.layers:
            vars(layer).update(changed(vars(layer)))
        return backend


def forward(causal_lm: Any, chunk: Chunk, every_layer: bool, **options: Any) -> Tensor:
    """The states of the chunk's embeddings, by transformers' own forward."""
    # A long but shallow row's filler may lie beyond the last position. Nothing reads it.
    limit = getattr(causal_lm.config, "max_position_embeddings", None)
    output = causal_lm.base_model(
        inputs_embeds=chunk.embeddings,
        position_ids=chunk.positions[:, -chunk.embeddings.shape[1] :].clamp(0, limit and limit - 1),
        attention_mask=None if chunk.visible is None else chunk.visible.long(),
        output_hidden_states=every_layer,
        **options,
    )
    states: Tensor = output.last_hidden_state
    return torch.cat([*output.hidden_states[:-1], states], dim=2) if every_layer else states
