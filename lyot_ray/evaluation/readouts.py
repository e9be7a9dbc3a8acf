"""A model's probabilities at a batch's readouts, without gradients and in bounded memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from lyot_ray.curricula.asking import Reader
from lyot_ray.curricula.batch import Batch
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.feedback import FeedsBack
from lyot_ray.model.inputs import Inputs
from lyot_ray.tasks.graphs import Floats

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


def reader(backbone: Backbone, feedback: FeedsBack | None = None) -> Reader:
    def read(batch: Batch) -> Floats:
        inputs = Inputs.of(batch, backbone.device)
        with scoring(backbone, feedback if isinstance(feedback, nn.Module) else None):
            states = in_parts(inputs, lambda part: part.read(backbone.states(part, None, feedback)))
            probabilities: Floats = backbone.head(states).softmax(dim=-1).cpu().numpy()
        return probabilities

    return read
