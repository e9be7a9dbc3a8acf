"""The back end for text: transformers' own layers run on the real tokens alone, packed in one row.

Only attention sees rows, and it keeps their keys and values from pass to pass.
"""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from lyot_ray.methods.batch import Batch
from lyot_ray.model.backend import Backend, Chunk, rows_of
from lyot_ray.model.plain import forward
from lyot_ray.tasks.examples import Ints

ATTENTION = "lyot-packed"


class Packed(Backend):
    """The first pass has the prompts, and later ones are thin. A skipped position's state is 0."""

    skips_padding = True

    def __init__(self, causal_lm: Any, batch: Batch, every_layer: bool = False) -> None:
        super().__init__(causal_lm, batch, every_layer)
        self._context: Tensor | None = batch.context
        self._padding = torch.from_numpy(batch.host.padding.copy())
        self._caches: dict[int, list[tuple[Tensor, Tensor]]] = {}

    def __call__(self, chunk: Chunk) -> Tensor:
        embeddings, wanted = chunk.embeddings, chunk.wanted
        rows, new, _ = embeddings.shape
        if wanted is None:
            wanted = torch.ones(rows, new, dtype=torch.bool)
        if self._context is not None:
            context, self._context = self.causal_lm.get_input_embeddings()(self._context), None
            embeddings = torch.cat([context, embeddings], dim=1)
            in_context = torch.arange(context.shape[1]) >= self._padding[:, None]
            wanted = torch.cat([in_context, wanted], dim=1)
        if not wanted.any():  # the layers take no empty row
            wanted = wanted.index_fill(1, torch.tensor(0), True)
        self._shape, self._masks = wanted.shape, dict[int | None, Tensor]()
        self._real = tuple(each.to(embeddings.device) for each in wanted.nonzero(as_tuple=True))
        self._chunk = chunk._replace(positions=chunk.positions.expand(rows, -1))

        positions = self._chunk.positions[:, -wanted.shape[1] :]
        packed = Chunk(embeddings[self._real][None], positions[self._real][None], None)
        config = self.causal_lm.config
        usual = config._attn_implementation
        try:
            config._attn_implementation = ATTENTION
            states = forward(self.causal_lm, packed, self.every_layer, use_cache=False, packed=self)
        finally:
            config._attn_implementation = usual
        return self._in_rows(states[0])[:, -new:]

    def fork(self, rows: Ints | None = None) -> Self:
        fork = self._with_each_tensor(lambda each: rows_of(each, rows))
        fork._context = None if self._context is None else rows_of(self._context, rows)
        fork._padding = rows_of(self._padding, rows)
        return fork

    def detached(self) -> Self:
        return self._with_each_tensor(Tensor.detach)

    def attend(self, layer: Any, *packed: Tensor, **options: Any) -> Tensor:
        """Turns [1, head, token, width] queries, keys and values into [1, token, head, width]."""
        query, key, value = (self._in_rows(x[0].transpose(0, 1)).transpose(1, 2) for x in packed)
        sees = self._mask(options.get("sliding_window"))
        cache = self._caches.setdefault(id(layer), [])
        if len(cache) == 2:  # the prompts' part is the large one, and is never copied
            key, value = (torch.cat(x, dim=2) for x in zip(cache.pop(), (key, value), strict=True))
        cache.append((key.contiguous(), value.contiguous()))
        if len(cache) == 1:
            mixed = sdpa_attention_forward(layer, query, *cache[0], sees, **options)[0]
            return mixed[self._real][None]
        (rows, heads, new, width), (keys, values) = query.shape, zip(*cache, strict=True)
        query = query.reshape(rows, key.shape[1], -1, width) * (options["scaling"] or width**-0.5)
        scores = torch.cat([query @ each.mT for each in keys], dim=3)
        shares = scores.view(rows, heads, new, -1).masked_fill(~sees, -torch.inf).softmax(dim=3)
        shares = functional.dropout(shares, options["dropout"]).view_as(scores).to(value.dtype)
        on_prompt, on_later = shares.split([each.shape[2] for each in keys], dim=3)
        mixed = (on_prompt @ values[0] + on_later @ values[1]).view(rows, heads, new, -1)
        return mixed.transpose(1, 2)[self._real][None]

    def _mask(self, window: int | None) -> Tensor:
        """[row, 1, new position, token]: who sees whom. Layers with the same window share it."""
        if window not in self._masks:
            positions, visible = self._chunk.positions, self._chunk.visible
            back = positions[:, -self._shape[1] :, None] - positions[:, None]
            sees = (back >= 0) & (back < (window or positions.shape[1]))
            if visible is not None:
                sees &= visible[:, None]
            sees |= ~sees.any(dim=2, keepdim=True)  # padding, of which nothing is kept
            self._masks[window] = sees[:, None]
        return self._masks[window]

    def _in_rows(self, tokens: Tensor) -> Tensor:
        return tokens.new_zeros(*self._shape, *tokens.shape[1:]).index_put_(self._real, tokens)

    def _with_each_tensor(self, change: Callable[[Tensor], Tensor]) -> Self:
        backend = copy.copy(self)
        backend._caches = {
            layer: [(change(key), change(value)) for key, value in parts]
            for layer, parts in self._caches.items()
        }
        return backend


def _attention(layer: Any, *tensors: Tensor, packed: Packed, **options: Any) -> tuple[Tensor, None]:
    options.pop("attention_mask", None)
    return packed.attend(layer, *tensors[:3], **options), None


AttentionInterface.register(ATTENTION, _attention)
