"""What a back end does for a rollout: it runs the layers on new positions, and keeps a cache."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

from torch import Tensor

from lyot_ray.methods.batch import Batch
from lyot_ray.methods.transfer import to_device
from lyot_ray.model.stand_ins import StandIns
from lyot_ray.tasks.examples import Ints


class Chunk(NamedTuple):
    """The new positions of one pass. Its tokens count from the start of the batch's context."""

    embeddings: Tensor
    """[row, new position, width]"""
    positions: Tensor
    """[row, token], or one row for all: the position id of every token so far."""
    visible: Tensor | None
    """[row, token]: which tokens so far aren't padding. With None, all are visible."""
    wanted: Tensor | None = None
    """[row, new position], where `batch.on_host` is: the positions worth computing."""


class Backend(ABC):
    """A way to run a model's layers, whose first pass follows the batch's context.

    With `every_layer`, a pass returns all of transformers' `hidden_states` side by side.
    """

    skips_padding = False
    """Whether it has a use for a chunk's `wanted`."""
    takes_positions = True
    """Whether each new position counts toward the model's `n_positions`."""
    stand_ins = StandIns()
    """Quicker forwards for the layers that it calls. By default there are none."""

    def __init__(self, causal_lm: Any, batch: Batch, every_layer: bool = False) -> None:
        self.causal_lm, self.every_layer = causal_lm, every_layer

    @abstractmethod
    def __call__(self, chunk: Chunk) -> Tensor:
        """[row, new position, width]: the final hidden states."""

    @abstractmethod
    def fork(self, rows: Ints | None = None) -> Self:
        """A back end that goes on from the same cache, with those rows or with all."""

    @abstractmethod
    def detached(self) -> "Backend":
        """A back end that goes on from the same cache, through which no gradient flows."""


def rows_of(tensor: Tensor, rows: Ints | None) -> Tensor:
    return tensor if rows is None else tensor.index_select(0, to_device(rows, tensor.device))
