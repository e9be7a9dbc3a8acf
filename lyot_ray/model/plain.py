"""The latent loop through transformers' own forward: the reference, and the speed baseline."""

import torch
from torch import Tensor
from transformers import DynamicCache, GPT2LMHeadModel

from lyot_ray.model.inputs import Inputs


def plain_states(gpt2: GPT2LMHeadModel, inputs: Inputs, thoughts: Tensor | None = None) -> Tensor:
    """[row, slot, width]: the final hidden state of each slot of the tail.

    Given `thoughts` of that shape, it feeds those back in place of its own states.
    """
    body, context_length = gpt2.transformer, inputs.context.shape[1]
    positions, cache = inputs.positions(), DynamicCache(config=gpt2.config)
    states: list[Tensor] = []
    for start, stop in inputs.passes:
        embedded = body.wte(inputs.tail[:, start:stop])
        if start == 0:
            embedded = torch.cat([body.wte(inputs.context), embedded], dim=1)
        else:
            is_thought = inputs.is_thought[:, start:stop, None]
            before = states[-1][:, -1:] if thoughts is None else thoughts[:, start - 1 : start]
            embedded = torch.where(is_thought, before, embedded)
        seen = positions[:, : context_length + stop]
        output = body(
            inputs_embeds=embedded,
            position_ids=seen[:, -embedded.shape[1] :].clamp(min=0),
            attention_mask=(seen >= 0).long() if inputs.padded else None,
            cache=cache,
            use_cache=True,
        )
        states.append(output.last_hidden_state[:, start - stop :])
    return torch.cat(states, dim=1)
