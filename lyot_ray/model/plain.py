"""The latent loop through transformers' own forward: the reference, and the speed baseline."""

import torch
from torch import Tensor
from transformers import DynamicCache, GPT2LMHeadModel

from lyot_ray.model.feedback import FeedsBack
from lyot_ray.model.inputs import Inputs


def plain_states(
    gpt2: GPT2LMHeadModel,
    inputs: Inputs,
    backprop_passes: int | None = None,
    feedback: FeedsBack | None = None,
) -> Tensor:
    """[row, slot, width]: the final hidden state of each slot of the tail.

    With `backprop_passes`, only that many passes keep a graph, and the prompt is in the first.
    """
    body, context_length = gpt2.transformer, inputs.context.shape[1]
    positions, cache = inputs.positions(), DynamicCache(config=gpt2.config)
    first_tracked = len(inputs.passes) - (backprop_passes or len(inputs.passes))
    states: list[Tensor] = []
    for start, stop in inputs.passes:
        with torch.set_grad_enabled(torch.is_grad_enabled() and len(states) >= first_tracked):
            embedded = body.wte(inputs.tail[:, start:stop])
            if start == 0:
                embedded = torch.cat([body.wte(inputs.context), embedded], dim=1)
            else:
                hidden = states[-1][:, -1]
                thought = hidden if feedback is None else feedback(hidden, inputs, start - 1)
                is_thought = inputs.is_thought[:, start:stop, None]
                embedded = torch.where(is_thought, thought[:, None], embedded)
            seen = positions[:, : context_length + stop]
            output = body(
                inputs_embeds=embedded,
                position_ids=seen[:, -embedded.shape[1] :].clamp(0, gpt2.config.n_positions - 1),
                attention_mask=(seen >= 0).long() if inputs.padded else None,
                cache=cache,
                use_cache=True,
            )
            states.append(output.last_hidden_state[:, start - stop :])
    return torch.cat(states, dim=1)
