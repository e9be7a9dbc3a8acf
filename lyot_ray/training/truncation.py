"""`backprop_passes`: a label's gradient flows through only its own last passes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import InputError
from lyot_ray.methods.batch import Batch
from lyot_ray.methods.transfer import to_device
from lyot_ray.model.backend import Backend
from lyot_ray.model.latent import LatentModel
from lyot_ray.model.rollout import Rollout
from lyot_ray.model.tuned import Tuned
from lyot_ray.tasks.examples import Bools


@dataclass(frozen=True)
class Truncation:
    passes: int
    cuts_prompt: bool
    """Whether the prompt is part of the first pass, so that earlier keys and values are fixed."""
    is_for_each_label: bool
    """Whether a batch has labels to train before its last pass, which need graphs of their own."""

    @classmethod
    def of(cls, config: RunConfig) -> Self | None:
        if config.backprop_passes is None:
            return None
        cuts_prompt = config.layout.prompt_is_a_pass
        return cls(config.backprop_passes, cuts_prompt, cuts_prompt or config.truncates_each_label)

    def start(self, model: LatentModel, batch: Batch, layers: bool) -> Rollout:
        """A rollout in which only the whole batch's last passes keep a graph."""
        return self._rollout(model, batch, self._backend(model, batch, layers))

    def each_labels_states(self, model: LatentModel, batch: Batch, wanted: Bools) -> Tensor:
        """[row, label, width]: the `wanted` states, each with a graph through its own last passes.

        The rows whose labels end in the same pass run together, from one shared prompt.
        """
        host, prompt = batch.host, self._backend(model, batch, layers=False)
        found = torch.zeros(*wanted.shape, model.width, dtype=model.dtype, device=model.device)
        # A label belongs to the pass of its row's last thought, whatever other rows do after that.
        own_pass = np.take_along_axis(host.is_thought.cumsum(axis=1), host.label_positions, axis=1)
        first_cut = min(self.passes, batch.thoughts + 1) - 1
        for last_pass in range(first_cut, batch.thoughts + 1):
            ends_here = wanted & (own_pass.clip(min=first_cut) == last_pass)
            if len(rows := np.flatnonzero(ends_here.any(axis=1))):
                positions = int(host.label_positions[ends_here].max()) + 1
                part = batch[rows].cut(positions, most_thoughts=last_pass)
                rollout = model.think(self._rollout(model, part, prompt.fork(rows)))
                index, mask = (to_device(x, model.device) for x in (rows, ends_here[rows]))
                found = found.index_add(0, index, label_states(rollout).to(found) * mask[..., None])
        return found

    def _backend(self, model: LatentModel, batch: Batch, layers: bool) -> Backend:
        options = {"runs_straight": True, "needs_keys": self.cuts_prompt}
        backend = model.backend(batch, every_layer=layers, **options)
        if not self.cuts_prompt and not isinstance(backend, Tuned):
            raise InputError("backprop_passes needs the tuned GPT-2, with no hooks or adapters")
        return backend

    def _rollout(self, model: LatentModel, batch: Batch, backend: Backend) -> Rollout:
        return Rollout(model, batch, backend, untracked_passes=batch.thoughts + 1 - self.passes)


def label_states(rollout: Rollout) -> Tensor:
    """[row, label, width]: the states that predict a batch's labels."""
    positions = rollout.batch.label_positions[..., None]
    return rollout.states.gather(1, positions.expand(-1, -1, rollout.model.width))
