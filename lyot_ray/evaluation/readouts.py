"""A model's probabilities at a batch's readouts, without gradients and in bounded memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn
from transformers import GPT2LMHeadModel

from lyot_ray.model.feedback import FeedsBack
from lyot_ray.model.inputs import Inputs
from lyot_ray.model.tuned import tuned_states

ROWS_AT_ONCE = 256


@contextmanager
def scoring(*modules: nn.Module | None) -> Iterator[None]:
    """No dropout, no teacher forcing and no gradients."""
    modes = {module: module.training for module in modules if module is not None}
    try:
        with torch.inference_mode():
            for module in modes:
                module.eval()
            yield
    finally:
        for module, was_training in modes.items():
            module.train(was_training)


def in_parts(inputs: Inputs, compute: Callable[[Inputs], Tensor]) -> Tensor:
    starts = range(0, len(inputs), ROWS_AT_ONCE)
    return torch.cat([compute(inputs[start : start + ROWS_AT_ONCE]) for start in starts])


def readout_probabilities(
    gpt2: GPT2LMHeadModel, inputs: Inputs, feedback: FeedsBack | None = None
) -> Tensor:
    """[row, readout, token]"""
    states = in_parts(inputs, lambda part: part.read(tuned_states(gpt2, part, None, feedback)))
    probabilities: Tensor = gpt2.lm_head(states).softmax(dim=-1)
    return probabilities


def decoded_answers(gpt2: GPT2LMHeadModel, inputs: Inputs, marker: int, most_steps: int) -> Tensor:
    """[row, token]: what follows the model's own greedy steps and its own `marker`.

    A row that hasn't written the marker after `most_steps` steps is given it.
    """
    tail = inputs.tail[:, :1]
    for slot in range(most_steps + 2):
        ended = (tail == marker).cumsum(dim=1) > 0
        readout = (~ended).sum(dim=1, keepdim=True).clamp(max=slot)
        so_far = replace(inputs, tail=tail, readout=readout, passes=((0, slot + 1),))
        probabilities = readout_probabilities(gpt2, so_far)[:, 0]
        if ended[:, -1].all():
            break
        written = probabilities.argmax(dim=1, keepdim=True)
        tail = torch.cat([tail, written.fill_(marker) if slot == most_steps else written], dim=1)
    return probabilities
