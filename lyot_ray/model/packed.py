"""The back end for text: transformers' own layers run on the real tokens alone, packed in one row.

Only attention sees rows, and it keeps their keys and values from pass to pass.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from lyot_ray.methods.batch import Batch
from lyot_ray.model.backend import Backend, Chunk, rows_of
from lyot_ray.model.dropout import dropout, has_cheap_masks
from lyot_ray.model.linear import Reused
from lyot_ray.model.places import real_places
from lyot_ray.model.plain import forward
from lyot_ray.tasks.examples import Ints

ATTENTION = "lyot-packed"


class _Cache(NamedTuple):
    """A layer's [row, head, token, width]. The prompts' part is large, and is never copied."""

    prompt_keys: Reused
    prompt_values: Reused
    later_keys: Tensor | None = None
    later_values: Tensor | None = None

    def extended(self, keys: Tensor, values: Tensor) -> "_Cache":
        if self.later_keys is not None and self.later_values is not None:
            keys = torch.cat([self.later_keys, keys], dim=2)
            values = torch.cat([self.later_values, values], dim=2)
        return self._replace(later_keys=keys.contiguous(), later_values=values.contiguous())

    def changed(self, change: Callable[[Tensor], Tensor]) -> "_Cache":
        keys, values = (Reused(change(each.matrix)) for each in self[:2])
        return _Cache(keys, values, *(None if each is None else change(each) for each in self[2:]))

    def scores(self, queries: Tensor) -> Tensor:
        on_prompt = self.prompt_keys.times(queries, transposed=True)
        if self.later_keys is None:
            return on_prompt
        return torch.cat([on_prompt, queries @ self.later_keys.mT], dim=3)

    def mixed(self, shares: Tensor) -> Tensor:
        if self.later_values is None:
            return self.prompt_values.times(shares)
        later = self.later_values.shape[2]
        on_prompt, on_later = shares.split([shares.shape[3] - later, later], dim=3)
        return self.prompt_values.times(on_prompt) + on_later @ self.later_values


class Packed(Backend):
    """The first pass has the prompts, and later ones are thin. A skipped position's state is 0."""

    skips_padding = True

    def __init__(self, causal_lm: Any, batch: Batch, every_layer: bool = False) -> None:
        super().__init__(causal_lm, batch, every_layer)
        self._context: Tensor | None = batch.context
        self._padding, self._most_real = batch.on_host.padding, batch.most_real
        self._caches: dict[int, _Cache] = {}

    def __call__(self, chunk: Chunk) -> Tensor:
        embeddings, wanted = chunk.embeddings, chunk.wanted
        rows, new, _ = embeddings.shape
        if wanted is None:
            wanted = torch.ones(rows, new, dtype=torch.bool, device=self._padding.device)
        most = min(self._most_real.later, rows * new) if self._most_real else None
        if self._context is not None:
            context, self._context = self.causal_lm.get_input_embeddings()(self._context), None
            embeddings = torch.cat([context, embeddings], dim=1)
            place = torch.arange(context.shape[1], device=wanted.device)
            wanted = torch.cat([place >= self._padding[:, None], wanted], dim=1)
            if most is not None and self._most_real:
                most += self._most_real.context
        self._shape, self._real = wanted.shape, real_places(wanted, embeddings.device, most)
        self._masks: dict[tuple[int | None, torch.dtype], Tensor] = {}
        self._positions, self._visible = chunk.positions.expand(rows, -1), chunk.visible

        positions = self._positions[:, -embeddings.shape[1] :]
        packed = Chunk(self._packed(embeddings), self._packed(positions), None)
        config = self.causal_lm.config
        usual = config._attn_implementation
        try:
            config._attn_implementation = ATTENTION
            with self.stand_ins.in_place():
                states = forward(
                    self.causal_lm, packed, self.every_layer, use_cache=False, packed=self
                )
        finally:
            config._attn_implementation = usual
        return self._in_rows(states)[:, -new:]

    def fork(self, rows: Ints | None = None) -> Self:
        fork = copy.copy(self)
        if rows is None:
            fork._caches = dict(self._caches)
            return fork
        fork._caches = self._changed_caches(lambda each: rows_of(each, rows))
        fork._context = None if self._context is None else rows_of(self._context, rows)
        fork._padding = rows_of(self._padding, rows)
        return fork

    def detached(self) -> Self:
        backend = copy.copy(self)
        backend._caches = self._changed_caches(Tensor.detach)
        return backend

    def attend(self, layer: Any, *packed: Tensor, **options: Any) -> Tensor:
        """Turns [1, head, token, width] queries, keys and values into [1, token, head, width]."""
        query, key, value = (self._in_rows(each.transpose(1, 2)).transpose(1, 2) for each in packed)
        mask = self._mask(options.get("sliding_window"), value.dtype)
        if id(layer) in self._caches:
            cache = self._caches[id(layer)] = self._caches[id(layer)].extended(key, value)
        else:
            key, value = key.contiguous(), value.contiguous()
            cache = self._caches[id(layer)] = _Cache(Reused(key), Reused(value))
            # In bf16 on a CPU, torch's kernel has slow masks and a slow gradient.
            if not has_cheap_masks(query):
                mixed, _ = sdpa_attention_forward(layer, query, key, value, mask, **options)
                return self._packed(mixed)
        # Heads that share their keys lie one after another.
        rows, heads, new, width = query.shape
        query = query.reshape(rows, key.shape[1], -1, width) * (options["scaling"] or width**-0.5)
        scores = cache.scores(query)
        shares = (scores.view(rows, heads, new, -1) + mask).softmax(dim=3)
        shares = dropout(shares.to(value.dtype), options["dropout"]).view_as(scores)
        return self._packed(cache.mixed(shares).view(rows, heads, new, -1).transpose(1, 2))

    def _mask(self, window: int | None, dtype: torch.dtype) -> Tensor:
        """[row, 1, new position, token], to add to scores. Layers with one window share it."""
        if (window, dtype) not in self._masks:
            back = self._positions[:, -self._shape[1] :, None] - self._positions[:, None]
            sees = (back >= 0) & (back < (window or self._positions.shape[1]))
            if self._visible is not None:
                sees &= self._visible[:, None]
            sees |= ~sees.any(dim=2, keepdim=True)  # padding, of which nothing is kept
            mask = torch.full_like(sees, -torch.inf, dtype=dtype).masked_fill_(sees, 0)
            self._masks[window, dtype] = mask[:, None]
        return self._masks[window, dtype]

    def _packed(self, rows: Tensor) -> Tensor:
        """Turns [row, position, ...] into [1, token, ...]."""
        tokens = rows.flatten(0, 1)
        return (tokens if self._real is None else tokens.index_select(0, self._real))[None]

    def _in_rows(self, packed: Tensor) -> Tensor:
        tokens = packed.squeeze(0)
        if self._real is not None:
            zeros = tokens.new_zeros(self._shape.numel(), *tokens.shape[1:])
            tokens = zeros.index_put_((self._real,), tokens)
        return tokens.unflatten(0, self._shape)

    def _changed_caches(self, change: Callable[[Tensor], Tensor]) -> dict[int, _Cache]:
        return {layer: cache.changed(change) for layer, cache in self._caches.items()}


def _attention(layer: Any, *tensors: Tensor, packed: Packed, **options: Any) -> tuple[Tensor, None]:
    options.pop("attention_mask", None)
    return packed.attend(layer, *tensors[:3], **options), None


AttentionInterface.register(ATTENTION, _attention)
