"""The back end of a looped model."""

import copy
from typing import Any, Self

import torch
from torch import Tensor

from lyot_ray.methods.batch import Batch
from lyot_ray.model.backend import Backend, Chunk, rows_of
from lyot_ray.model.plain import forward
from lyot_ray.tasks.examples import Ints


class Loops(Backend):
    """Each new position is one more loop, whatever its input. Its state is the prompt's last.

    A loop runs the blocks on the sum of the prompt's embeddings and the last loop's output.
    """

    takes_positions = False

    def __init__(self, causal_lm: Any, batch: Batch, every_layer: bool = False) -> None:
        super().__init__(causal_lm, batch, every_layer)
        tokens = torch.cat([batch.context, batch.suffix[:, :1]], dim=1)
        self._prompt = causal_lm.get_input_embeddings()(tokens)
        self._hidden = torch.zeros_like(self._prompt)

    def __call__(self, chunk: Chunk) -> Tensor:
        _, length, width = self._prompt.shape
        positions = chunk.positions[:, :length]
        visible = None if chunk.visible is None else chunk.visible[:, :length]
        states = []
        for _ in range(chunk.embeddings.shape[1]):
            loop = Chunk(self._prompt + self._hidden, positions, visible)
            outputs = forward(self.causal_lm, loop, self.every_layer, use_cache=False)
            self._hidden = outputs[..., -width:] if self.every_layer else outputs
            states.append(outputs[:, -1])
        return torch.stack(states, dim=1)

    def fork(self, rows: Ints | None = None) -> Self:
        fork = copy.copy(self)
        fork._prompt, fork._hidden = rows_of(self._prompt, rows), rows_of(self._hidden, rows)
        return fork

    def detached(self) -> Self:
        fork = self.fork()
        fork._hidden = self._hidden.detach()
        return fork
