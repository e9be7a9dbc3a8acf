"""A batch's loss, as its method makes it, with its named parts."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import InputError
from lyot_ray.methods.batch import Batch
from lyot_ray.model.casting import Casts, keeping
from lyot_ray.model.latent import LatentModel
from lyot_ray.records import FLOPS
from lyot_ray.settings import is_ours
from lyot_ray.training.ranks import Ranks
from lyot_ray.training.supervision import Supervision, TrainingModel

LOSS = "loss"

Losses = dict[str, Tensor]
"""Single numbers by name. `LOSS` is the one that is trained on."""


class Objective(nn.Module):
    """The model and its loss as one module, which is what DDP and the compiler wrap."""

    def __init__(self, model: LatentModel, config: RunConfig, ranks: Ranks | None = None) -> None:
        super().__init__()
        self.model, self.bf16 = model, config.precision == "bf16"
        self.supervision = Supervision.of(config, model.device, ranks or Ranks())
        self.takes_step = model.method.loss_takes_step()
        # A user's code may edit a frozen weight in a way that no version counter sees.
        is_known = model.method.has_known_step() and is_ours(config.thought.build)
        self._casts: Casts | None = {} if is_known and model.shape.lora else None

    def forward(self, batch: Batch, step: int = 0) -> Losses:
        method, model = self.model.method, TrainingModel(self.model, self.supervision, batch, step)
        kept = nullcontext() if self._casts is None else keeping(self._casts)
        with self._precision(batch.suffix.device.type), kept:
            if self.takes_step:
                return self._checked(method.loss(model, method.loss_input(batch), step))
            return self._checked(method.loss(model, method.loss_input(batch)))

    def _precision(self, device: str) -> AbstractContextManager[Any]:
        if not self.bf16:
            return nullcontext()
        # The cache of cast weights lasts as long as any outer autocast, even one that is off.
        return torch.autocast(device, torch.bfloat16, cache_enabled=False)

    def _checked(self, found: Any) -> Losses:
        name = f"{type(self.model.method).__name__}.loss"
        parts = dict(found) if isinstance(found, Mapping) else {LOSS: found}
        for key, part in parts.items():
            if not isinstance(key, str) or not key or f"train/{key}" in ("train/lr", FLOPS):
                raise InputError(f"{name} can't name a part {key!r}")
            if isinstance(part, float | int) and key != LOSS:
                part = parts[key] = torch.full((), float(part), device=self.model.device)
            if not isinstance(part, Tensor) or part.ndim:
                what = type(part).__name__ if not isinstance(part, Tensor) else list(part.shape)
                raise InputError(
                    f"{name} must give one number as a tensor, or a dict of those, and its "
                    f"{key} is a {what}"
                )
        if LOSS not in parts and parts:
            first, *others = parts.values()
            parts[LOSS] = sum(others, first)
        if not parts or (torch.is_grad_enabled() and not parts[LOSS].requires_grad):
            raise InputError(f"{name} has no gradient, so it would train nothing")
        return {key: part if key == LOSS else part.detach().float() for key, part in parts.items()}
