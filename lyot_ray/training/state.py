"""All that a run has learned and recorded so far."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from lyot_ray.checkpoints.base import Base
from lyot_ray.checkpoints.format import Checkpoint
from lyot_ray.checkpoints.lineage import Lineage
from lyot_ray.checkpoints.starting import load_start
from lyot_ray.config.run_config import RunConfig
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.latent import LatentModel
from lyot_ray.records import EpochRecord, Score
from lyot_ray.settings import is_ours
from lyot_ray.store.folder import SweepFolder
from lyot_ray.training.objective import LOSS, Losses, Objective
from lyot_ray.training.optimizers import Optimizers
from lyot_ray.training.ranks import Ranks


class Partway(NamedTuple):
    """How far a run is within an epoch."""

    steps: int
    losses: Losses
    """The sums over those steps."""


@dataclass
class RunState:
    """`model` takes the steps. `ema` is scored: it is the running average, or else `model` too."""

    config: RunConfig
    model: LatentModel
    ema: LatentModel
    optimizer: Optimizers
    warmup: dict[str, Score] = field(default_factory=dict)
    history: list[EpochRecord] = field(default_factory=list)
    train_seconds: float = 0.0
    inherited_steps: int = 0
    saved_epochs: int = 0
    """How many epochs the newest checkpoint holds."""
    checkpoint_seconds: float = 0.0
    """What saving has taken in this process. No checkpoint holds it."""
    began_from: int = 0
    """The epoch of the checkpoint that its first weights came from."""
    lineage: Lineage = field(default_factory=Lineage)
    """What the weights that it started or resumed from had trained on."""
    partway: Partway | None = None
    """How far the current epoch is, which only a run with long epochs notes."""
    base: Base | None = None
    """The frozen weights under its adapters, once they have a name."""

    @classmethod
    def initial(
        cls, config: RunConfig, device: torch.device | str = "cpu", *, to_load: bool = False
    ) -> Self:
        """`to_load` promises that any starting weights, or a checkpoint, will be loaded next."""
        to_load &= is_ours(config.thought.build)  # a user's may copy some of the random weights
        backbone = Backbone.build(config.model, config.vocabulary, config.seed, to_load=to_load)
        model = LatentModel(
            backbone.to(device).train(), config.method, config.thought.build, config.seed
        )
        ema = model if config.weight_average is None else model.copy()
        optimizer = Optimizers(backbone, config.optimizer, model.added_parameters())
        return cls(config, model, ema, optimizer)

    def load_starting_weights(self, folder: SweepFolder) -> None:
        """Loads the weights that the config starts from. A run with a checkpoint needs none."""
        if start := load_start(self.config, folder, self.model):
            if self.ema is not self.model:
                self.ema.load_weights(self.model.weights())
            self.began_from, self.lineage = start.epoch, start.lineage
            self.base = start.base if self.config.model.lora else None

    def objective(self, ranks: Ranks | None = None) -> Objective:
        return Objective(self.model, self.config, ranks)

    @property
    def may_skip_weights(self) -> bool:
        """Whether a step may leave some without a gradient, as a stage with no thoughts does."""
        return bool(self.model.added_parameters()) or not self.model.method.has_known_step()

    def checkpoint(self) -> Checkpoint:
        """The checkpoint holds no optimizer that the next step would reset."""
        is_reset = self.config.reset_optimizer == "epoch" and not self.partway
        lineage = self.lineage
        if self.history or self.partway:
            lineage = lineage.including(self.config, len(self.history))
        if self.config.model.lora and self.base is None:
            self.base = Base.of_backbone(self.model.backbone)
        return Checkpoint(
            self.ema.weights(),
            None if self.ema is self.model else self.model.weights(),
            {} if is_reset else self.optimizer.tensors(),
            self.config.recorded(),
            self.warmup,
            self.history,
            self.train_seconds,
            self.inherited_steps,
            lineage=lineage,
            began_from=self.began_from,
            base=self.base,
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        if checkpoint.base and checkpoint.base != self.base:  # which the average shares
            self.model.backbone.load_base(checkpoint.base.tensors())
            self.base = checkpoint.base
        trained = checkpoint.unaveraged or checkpoint.weights
        for model, weights in ((self.ema, checkpoint.weights), (self.model, trained)):
            if checkpoint.history or checkpoint.partway or not self.config.max_epochs:
                model.load_weights(weights)
            else:  # a warm-up trains only the backbone, and its checkpoint may be another arm's
                model.backbone.load_weights(weights.backbone)
        self.optimizer.load(checkpoint.optimizer)
        self.warmup, self.history = checkpoint.warmup, checkpoint.history
        self.train_seconds = checkpoint.train_seconds
        self.began_from, self.lineage = checkpoint.began_from, checkpoint.lineage
        if within := checkpoint.partway:
            sums = {LOSS: within["loss"], **within.get("parts", {})}
            losses = {name: torch.tensor(sums[name], device=self.model.device) for name in sums}
            self.partway = Partway(within["steps"], losses)
        self.inherited_steps, self.saved_epochs = checkpoint.inherited_steps, len(self.history)

    def update_ema(self) -> None:
        if self.config.weight_average is not None:
            average = get_ema_multi_avg_fn(self.config.weight_average)
            average(self._averaged, self.optimizer.parameters, None)
            if self._has_added_buffers:
                buffers = self.ema.added_buffers(), self.model.added_buffers()
                for averaged, own in zip(*buffers, strict=True):
                    averaged.copy_(own)

    @cached_property
    def _averaged(self) -> list[Tensor]:
        return [*self.ema.backbone.trained_parameters(), *self.ema.added_parameters()]

    @cached_property
    def _has_added_buffers(self) -> bool:
        return bool(self.model.added_buffers())

    @property
    def steps(self) -> int:
        return self.history[-1].step if self.history else 0

    @property
    def trained_steps(self) -> int:
        return self.steps - self.inherited_steps

    def steps_at_last_stage(self) -> int:
        last_stage, starts = self.config.layout.last_stage, [0, *(r.step for r in self.history)]
        epochs = zip(starts, self.history, strict=False)
        return sum(record.step - start for start, record in epochs if record.stage == last_stage)
