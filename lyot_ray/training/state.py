"""All that a run has learned and recorded so far."""

import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import torch
from torch.optim.swa_utils import get_ema_multi_avg_fn
from transformers import GPT2LMHeadModel

from lyot_ray.checkpoints.format import Checkpoint
from lyot_ray.checkpoints.trained import initial_weights
from lyot_ray.config.run_config import RunConfig
from lyot_ray.model.backbone import build_gpt2
from lyot_ray.records import EpochRecord, Score
from lyot_ray.training.updater import Updater


@dataclass
class RunState:
    """`gpt2` takes the steps. `scored` is its running average, or else the same model."""

    config: RunConfig
    gpt2: GPT2LMHeadModel
    scored: GPT2LMHeadModel
    updater: Updater
    warmup: dict[str, Score] = field(default_factory=dict)
    history: list[EpochRecord] = field(default_factory=list)
    train_seconds: float = 0.0
    inherited_steps: int = 0

    @classmethod
    def initial(cls, config: RunConfig, device: torch.device | str = "cpu") -> Self:
        gpt2 = build_gpt2(config.model, config.layout.vocabulary, config.seed)
        if config.init is not None:
            gpt2.transformer.load_state_dict(initial_weights(config))
        torch.nn.Module.to(gpt2, device).train()
        scored = gpt2 if config.weight_average is None else copy.deepcopy(gpt2)
        return cls(config, gpt2, scored, Updater(gpt2, config.optimizer))

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(
            self.scored.transformer.state_dict(),
            {} if self.gpt2 is self.scored else self.gpt2.transformer.state_dict(),
            self.updater.tensors(),
            self.config.settings(),
            self.warmup,
            self.history,
            self.train_seconds,
            self.inherited_steps,
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        self.scored.transformer.load_state_dict(checkpoint.weights)
        self.gpt2.transformer.load_state_dict(checkpoint.stepped or checkpoint.weights)
        self.updater.load(checkpoint.optimizer)
        self.warmup, self.history = checkpoint.warmup, checkpoint.history
        self.train_seconds = checkpoint.train_seconds
        self.inherited_steps = checkpoint.inherited_steps

    def update_average(self) -> None:
        if self.config.weight_average is not None:
            average = get_ema_multi_avg_fn(self.config.weight_average)
            average(self._averaged, self.updater.parameters, None)

    @cached_property
    def _averaged(self) -> list[torch.nn.Parameter]:
        return list(self.scored.parameters())

    @property
    def steps(self) -> int:
        return self.history[-1].step if self.history else 0

    @property
    def trained_steps(self) -> int:
        return self.steps - self.inherited_steps

    def steps_at_last_stage(self) -> int:
        last_stage = self.config.layout.last_stage
        return self.config.epoch_steps * sum(r.stage == last_stage for r in self.history)
