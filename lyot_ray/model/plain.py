"""The loops that go through transformers' own forward, so that any architecture can run them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from lyot_ray.model.feedback import FeedsBack
from lyot_ray.model.inputs import Inputs


class Plain:
    """Each call adds slots to rows that are padded on the left, with transformers' own cache."""

    def __init__(self, model: Any, inputs: Inputs) -> None:
        self.model, self.inputs, self._cache = model, inputs, DynamicCache(config=model.config)
        self._slots = 0

    def __call__(self, embedded: Tensor, is_real: Tensor | None = None) -> Tensor:
        """Takes and returns [row, slot, width]. It computes the slots that aren't real too."""
        self._slots += embedded.shape[1]
        caching = {"cache": self._cache, "use_cache": True}
        return _forward(self.model, embedded, self._positions(), self.inputs, **caching)

    @property
    def seen(self) -> Tensor:
        """[row, slot]: which of the slots so far aren't padding."""
        return (self._positions() >= 0).expand(len(self.inputs), -1)

    def _positions(self) -> Tensor:
        slots = torch.arange(self._slots, device=self.inputs.tail.device)[None]
        return slots - self.inputs.padding[:, None] if self.inputs.padded else slots


def plain_states(
    model: Any,
    inputs: Inputs,
    backprop_passes: int | None = None,
    feedback: FeedsBack | None = None,
) -> Tensor:
    """[row, slot, width]: the final hidden state of each slot of the tail.

    With `backprop_passes`, only that many passes keep a graph, and the prompt is in the first.
    """
    forward = Plain(model, inputs)
    return latent_states(model.get_input_embeddings(), forward, inputs, backprop_passes, feedback)


def latent_states(
    embed: Callable[[Tensor], Tensor],
    forward: Callable[[Tensor], Tensor],
    inputs: Inputs,
    backprop_passes: int | None,
    feedback: FeedsBack | None,
) -> Tensor:
    """The same, with a `forward` that takes a pass's new slots, and remembers the earlier ones."""
    sizes = [stop - start for start, stop in inputs.passes]
    sizes[0] += inputs.context.shape[1]
    by_pass = embed(torch.cat([inputs.context, inputs.tail], dim=1)).split(sizes, dim=1)
    first_tracked = len(inputs.passes) - (backprop_passes or len(inputs.passes))
    states: list[Tensor] = []
    for (start, stop), embedded in zip(inputs.passes, by_pass, strict=True):
        with torch.set_grad_enabled(torch.is_grad_enabled() and len(states) >= first_tracked):
            if states:
                hidden = states[-1][:, -1, -embedded.shape[2] :]
                thought = hidden if feedback is None else feedback(hidden, inputs, start - 1)
                is_thought = inputs.is_thought[:, start:stop, None]
                embedded = torch.where(is_thought, thought[:, None], embedded)
            states.append(forward(embedded)[:, start - stop :])
    return torch.cat(states, dim=1)


def looped_states(model: Any, inputs: Inputs) -> Tensor:
    """[row, slot, width]: the prompt's last position, one loop further for each slot of the tail.

    A loop runs the blocks on the sum of the prompt's embeddings and the last loop's output.
    """
    tokens = torch.cat([inputs.context, inputs.tail[:, :1]], dim=1)
    embedded, positions = (
        model.get_input_embeddings()(tokens),
        inputs.positions()[:, : tokens.shape[1]],
    )
    hidden, states = torch.zeros_like(embedded), []
    for _ in range(inputs.tail.shape[1]):
        hidden = _forward(model, embedded + hidden, positions, inputs, use_cache=False)
        states.append(hidden[:, -1])
    return torch.stack(states, dim=1)


def _forward(model: Any, embedded: Tensor, seen: Tensor, inputs: Inputs, **caching: Any) -> Tensor:
    """`seen` has the positions of all tokens so far, of which the embedded ones are the last."""
    # A long but shallow row's filler may lie beyond the last position. Nothing reads it.
    last = getattr(model.config, "max_position_embeddings", seen.shape[1]) - 1
    output = model.base_model(
        inputs_embeds=embedded,
        position_ids=seen[:, -embedded.shape[1] :].clamp(0, last),
        attention_mask=(seen >= 0).long() if inputs.padded else None,
        output_hidden_states=inputs.every_layer,
        **caching,
    )
    states: Tensor = output.last_hidden_state
    return torch.cat([*output.hidden_states[1:-1], states], dim=2) if inputs.every_layer else states
