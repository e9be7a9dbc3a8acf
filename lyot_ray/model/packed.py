"""The loop for text: transformers' own layers run on the real tokens alone, packed in one row.

Only attention sees rows, and it keeps their keys and values from pass to pass.
"""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from lyot_ray.model.inputs import Inputs
from lyot_ray.model.kernels import Reused

ATTENTION = "lyot-packed"


class Packed:
    """Each call adds slots to the rows. The first has the prompts, and later ones are thin."""

    def __init__(self, model: Any, inputs: Inputs) -> None:
        self.model, self.every_layer = model, inputs.every_layer
        slot = torch.arange(inputs.tail.shape[1], device=inputs.tail.device)
        in_context = inputs.positions()[:, : inputs.context.shape[1]].expand(len(inputs), -1) >= 0
        self.is_real = torch.cat([in_context, slot <= inputs.readout.amax(1, keepdim=True)], dim=1)
        self.seen = self.is_real[:, :0]
        self._caches: dict[int, list[tuple[Tensor, Tensor]]] = {}
        defers = torch.is_grad_enabled() and len(inputs.passes) > 1
        self._products = _SharedGradients() if defers else nullcontext()

    def __call__(self, embedded: Tensor, is_real: Tensor | None = None) -> Tensor:
        """Takes and returns [row, slot, width], with zeros where a slot isn't real."""
        before, slots = self.seen.shape[1], embedded.shape[1]
        is_real = self.is_real[:, before : before + slots] if is_real is None else is_real
        self.seen = torch.cat([self.seen, is_real], dim=1)
        self._real = is_real.nonzero(as_tuple=True)
        positions = self.seen.cumsum(dim=1) - 1
        self._back = (positions[:, before:, None] - positions[:, None])[:, None]
        config, usual = self.model.config, self.model.config._attn_implementation
        try:
            config._attn_implementation = ATTENTION
            with self._products:
                output = self.model.base_model(
                    inputs_embeds=embedded[self._real][None],
                    position_ids=positions[:, before:][self._real][None],
                    output_hidden_states=self.every_layer,
                    use_cache=False,
                    packed=self,
                )
        finally:
            config._attn_implementation = usual
        earlier = output.hidden_states[1:-1] if self.every_layer else ()
        return self._in_rows(torch.cat([*earlier, output.last_hidden_state], dim=2)[0])

    def attend(self, layer: Any, *packed: Tensor, **options: Any) -> Tensor:
        """From queries, keys and values of [1, head, token, width], to [1, token, head, width]."""
        query, key, value = (self._in_rows(x[0].transpose(0, 1)).transpose(1, 2) for x in packed)
        window = options.get("sliding_window") or self.seen.shape[1]
        sees = (self._back >= 0) & (self._back < window) & self.seen[:, None, None]
        sees |= ~sees.any(dim=3, keepdim=True)  # padding, of which nothing is kept
        cache = self._caches.setdefault(id(layer), [])
        if len(cache) == 2:  # the prompts' part is the large one, and is never copied
            key, value = (torch.cat(x, dim=2) for x in zip(cache.pop(), (key, value), strict=True))
        cache.append((key.contiguous(), value.contiguous()))
        if len(cache) == 1:
            mixed = sdpa_attention_forward(layer, query, *cache[0], sees, **options)[0]
            return mixed[self._real][None]
        (rows, heads, slots, width), (keys, values) = query.shape, zip(*cache, strict=True)
        query = query.reshape(rows, key.shape[1], -1, width) * (options["scaling"] or width**-0.5)
        scores = torch.cat([query @ each.mT for each in keys], dim=3)
        shares = scores.view(rows, heads, slots, -1).masked_fill(~sees, -torch.inf).softmax(dim=3)
        shares = functional.dropout(shares, options["dropout"]).view_as(scores).to(value.dtype)
        on_prompt, on_later = shares.split([each.shape[2] for each in keys], dim=3)
        mixed = (on_prompt @ values[0] + on_later @ values[1]).view(rows, heads, slots, -1)
        return mixed.transpose(1, 2)[self._real][None]

    def _in_rows(self, tokens: Tensor) -> Tensor:
        rows = tokens.new_zeros(len(self.seen), self._back.shape[2], *tokens.shape[1:])
        return rows.index_put_(self._real, tokens)


def _attention(layer: Any, *tensors: Tensor, packed: Packed, **options: Any) -> tuple[Tensor, None]:
    options.pop("attention_mask", None)
    return packed.attend(layer, *tensors[:3], **options), None


AttentionInterface.register(ATTENTION, _attention)


class _SharedGradients(TorchFunctionMode):
    """Makes each weight's gradient one product, however many passes use it."""

    def __init__(self) -> None:
        super().__init__()
        self._weights: dict[int, Reused] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in (functional.linear, torch.addmm) or kwargs or len(args) != 3:
            return func(*args, **(kwargs or {}))
        is_linear = func is functional.linear
        rows, weight, bias = args if is_linear else (*args[1:], args[0])
        if not isinstance(weight, torch.nn.Parameter):
            return func(*args)
        if id(weight) not in self._weights:
            self._weights[id(weight)] = Reused(weight)
        product = self._weights[id(weight)].times(rows.flatten(0, -2), transposed=is_linear)
        return (product if bias is None else product + bias).view(*rows.shape[:-1], -1)
