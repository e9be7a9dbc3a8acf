"""All that a run has learned and recorded so far."""

import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import torch
from torch.optim.swa_utils import get_ema_multi_avg_fn

from lyot_ray.checkpoints.format import Checkpoint
from lyot_ray.checkpoints.lineage import Lineage
from lyot_ray.checkpoints.starting import feedback_of, load_start
from lyot_ray.config.run_config import RunConfig
from lyot_ray.config.thoughts import Hidden
from lyot_ray.errors import warn
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.feedback import Feedback
from lyot_ray.records import EpochRecord, Score
from lyot_ray.store.folder import SweepFolder
from lyot_ray.training.objective import Objective
from lyot_ray.training.optimizers import Optimizers
from lyot_ray.training.ranks import Ranks


@dataclass
class RunState:
    """`stepped` takes the steps. `scored` is its running average, or else the same model.

    Each has its feedback, which is None where a thought is the hidden state itself.
    """

    config: RunConfig
    stepped: Backbone
    scored: Backbone
    optimizer: Optimizers
    feedback: Feedback | None = None
    scored_feedback: Feedback | None = None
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
    partway: tuple[int, torch.Tensor] | None = None
    """Within a pretrained model's epoch: its steps so far, and the sum of their losses."""

    @classmethod
    def initial(cls, config: RunConfig, device: torch.device | str = "cpu") -> Self:
        stepped = Backbone.build(config.model, config.layout.vocabulary, config.seed)
        stepped.to(device).train()
        feedback = scored_feedback = feedback_of(config.thought, stepped, config.seed)
        scored = stepped if config.weight_average is None else copy.deepcopy(stepped)
        if feedback and scored is not stepped:  # built anew, as a copy could still call `stepped`
            scored_feedback = Feedback.built(config.thought.build, scored.causal_lm, config.seed)
            scored_feedback.load_own_state(feedback.own_state())
        optimizer = Optimizers(
            stepped, config.optimizer, feedback.own_parameters() if feedback else ()
        )
        return cls(config, stepped, scored, optimizer, feedback, scored_feedback)

    def load_starting_weights(self, folder: SweepFolder) -> None:
        """Those of `config.init` or `model.pretrained`. A run with a checkpoint needs neither."""
        if start := load_start(self.config, folder, self.stepped):
            self.scored.load_weights(self.stepped.weights())
            self.began_from, self.lineage = start.epoch, start.lineage
            thought = self.config.thought.name
            if start.thought_name == thought:
                for feedback in filter(None, {self.feedback, self.scored_feedback}):
                    feedback.load_own_state(start.thought_weights)
            elif start.thought_name != Hidden.name:
                weights = ", with its learned weights" if start.thought_weights else ""
                warn(
                    f"a run with thought={thought} drops the thought {start.thought_name!r} of "
                    f"{start.name}{weights}"
                )

    def objective(self, ranks: Ranks | None = None) -> Objective:
        return Objective(self.stepped, self.config, self.feedback, ranks=ranks)

    @property
    def has_thought_weights(self) -> bool:
        """A stage with no thoughts leaves them without a gradient."""
        return bool(self.feedback and self.feedback.own_parameters())

    def checkpoint(self) -> Checkpoint:
        """It holds no optimizer that the next step would reset."""
        is_reset = self.config.reset_optimizer == "epoch" and not self.partway
        lineage = self.lineage
        if self.history or self.partway:
            lineage = lineage.including(self.config, len(self.history))
        return Checkpoint(
            self.scored.weights(),
            {} if self.stepped is self.scored else self.stepped.weights(),
            {} if is_reset else self.optimizer.tensors(),
            self.config.recorded(),
            self.warmup,
            self.history,
            self.train_seconds,
            self.inherited_steps,
            self.scored_feedback.own_state() if self.scored_feedback else {},
            self.feedback.own_state() if self.feedback and self.stepped is not self.scored else {},
            lineage=lineage,
            began_from=self.began_from,
        )

    def load_scored(self, checkpoint: Checkpoint) -> None:
        """Takes only the weights that are scored, so the state can't train on afterwards."""
        self.scored.load_weights(checkpoint.weights)
        if self.scored_feedback:
            self.scored_feedback.load_own_state(checkpoint.thought)

    def restore(self, checkpoint: Checkpoint) -> None:
        self.scored.load_weights(checkpoint.weights)
        self.stepped.load_weights(checkpoint.stepped or checkpoint.weights)
        # A warm-up doesn't train the thought, and its checkpoint may be another arm's.
        if self.feedback and self.scored_feedback and (checkpoint.history or checkpoint.partway):
            self.scored_feedback.load_own_state(checkpoint.thought)
            self.feedback.load_own_state(checkpoint.stepped_thought or checkpoint.thought)
        self.optimizer.load(checkpoint.optimizer)
        self.warmup, self.history = checkpoint.warmup, checkpoint.history
        self.train_seconds = checkpoint.train_seconds
        self.began_from, self.lineage = checkpoint.began_from, checkpoint.lineage
        if within := checkpoint.partway:
            self.partway = within["steps"], torch.tensor(within["loss"], device=self.stepped.device)
        self.inherited_steps, self.saved_epochs = checkpoint.inherited_steps, len(self.history)

    def update_average(self) -> None:
        if self.config.weight_average is not None:
            average = get_ema_multi_avg_fn(self.config.weight_average)
            average(self._averaged, self.optimizer.parameters, None)
            if self.feedback and self.scored_feedback:
                buffers = self.scored_feedback.own_buffers(), self.feedback.own_buffers()
                for scored, stepped in zip(*buffers, strict=True):
                    scored.copy_(stepped)

    @cached_property
    def _averaged(self) -> list[torch.nn.Parameter]:
        own = self.scored_feedback.own_parameters() if self.scored_feedback else []
        return [*self.scored.parameters(), *own]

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
