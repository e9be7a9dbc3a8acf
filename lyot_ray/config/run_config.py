"""Everything that defines a run. The defaults are the model card's."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NoReturn, Self

from pydantic import Field, field_validator, model_validator

from lyot_ray.config.defaults import fitting_defaults, variety
from lyot_ray.config.losses import CrossEntropy, Loss
from lyot_ray.config.lr_schedules import CosineByEpochs, LRSchedule
from lyot_ray.config.metrics import Metric
from lyot_ray.config.optimizers import AdamW, Optimizer
from lyot_ray.config.parts import (
    MOST_ROWS,
    DataConfig,
    Fork,
    HardwareConfig,
    InitialWeights,
    LoggingConfig,
    WarmupConfig,
)
from lyot_ray.config.staging import Gated, Revisit, Staging
from lyot_ray.config.thoughts import Hidden, Mixture, Thought
from lyot_ray.config.trend import StallConfig
from lyot_ray.errors import InputError
from lyot_ray.fingerprint import short_hash

# Importing a variant is what lets a config name it.
from lyot_ray.methods import atc, codi, codi_rows, colar, grpo, pccot, sim_cot, text  # noqa: F401
from lyot_ray.methods.bounds import GateRows
from lyot_ray.methods.choice import method_for
from lyot_ray.methods.curriculum import Curriculum
from lyot_ray.methods.labelled import Ring
from lyot_ray.methods.method import Method
from lyot_ray.methods.stages import Layout
from lyot_ray.model.config import ModelConfig
from lyot_ray.records import EpochRecord
from lyot_ray.settings import Config, is_ours
from lyot_ray.store.identity import digest, identity, new_run_id
from lyot_ray.tasks import random_graphs, sequences, texts  # noqa: F401
from lyot_ray.tasks.examples import Examples, MaxLengths
from lyot_ray.tasks.families import Star
from lyot_ray.tasks.from_files import FromFiles
from lyot_ray.tasks.splits import Split
from lyot_ray.tasks.task import Task
from lyot_ray.tasks.vocabulary import Vocabulary
from lyot_ray.tasks.words import shown

OWN_INFERENCE = "own_inference"
"""A checkpoint's settings have this if only its method's class can run the model."""
CPU_TOKENS_AT_ONCE = 2048
MOST_EPOCH_ROWS = 1 << 30
"""An epoch's order is drawn at once, at eight bytes a row."""


class RunConfig(Config):
    profile: str = "card"
    seed: int = Field(0, ge=0, lt=2**32)

    task: Task = Star()
    data: DataConfig = DataConfig()
    shuffle_nodes: bool = False
    model: ModelConfig = ModelConfig()
    init: InitialWeights | None = None
    fork: Fork | None = None

    curriculum: Method = Ring()
    """The method as it was named. `method` is the one that runs."""
    loss: Loss = CrossEntropy()
    staging: Staging = Revisit()
    thought: Thought = Hidden()
    c_thought: int = Field(1, ge=1)
    max_latent_stage: int | None = Field(None, ge=0)
    uniform_prob: float = Field(0.5, ge=0, le=1)
    gate_rows: GateRows = "lower"
    stage_mixing: Literal["sampled", "expected"] = "sampled"

    warmup: WarmupConfig | None = None
    optimizer: Optimizer = AdamW()
    lr_schedule: LRSchedule | None = None
    reset_optimizer: Literal["never", "stage", "epoch"] = "epoch"
    weight_average: float | None = Field(None, gt=0, lt=1)
    backprop_passes: int | None = Field(None, ge=1)
    precision: Literal["float32", "tf32", "bf16"] = "float32"
    batch_size: int = Field(128, ge=1, le=MOST_ROWS)
    steps_per_epoch: int | None = Field(None, ge=1)
    solved_at: float | None = Field(0.99, gt=0.5, le=1)
    tested: Literal["best", "last"] = "last"
    """The weights that get the test score, and that a plain RUN names."""
    max_epochs: int = Field(500, ge=0)
    """With 0, the run only scores the weights that it starts from."""
    stall: StallConfig | None = StallConfig()
    workers: int = Field(1, ge=1)
    hardware: HardwareConfig = HardwareConfig()
    logging: LoggingConfig = LoggingConfig()
    metrics: tuple[Metric, ...] | None = None

    @field_validator("metrics", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return (value or None) if isinstance(value, list | tuple | None) else [value]

    @field_validator("metrics")
    @classmethod
    def _each_has_its_own_name(cls, metrics: tuple[Metric, ...] | None) -> Any:
        if metrics and len({metric.name for metric in metrics}) < len(metrics):
            raise ValueError("two have the same name: let one return a dict of both values")
        return metrics

    @field_validator("reset_optimizer", mode="before")
    @classmethod
    def _read_the_cards_boolean(cls, value: Any) -> Any:
        if isinstance(value, bool):
            return "epoch" if value else "never"
        return value

    @model_validator(mode="after")
    def _in_the_models_tokens(self) -> Self:
        if (tokens := self.model.tokens) is None:
            return self
        if self.warmup:
            raise ValueError("a pretrained model takes no warm-up: set warmup=None")
        vars(self).update(task=self.task.spelled_in(tokens))
        if self.curriculum.text_form():  # which is a `Writing`, and has no other budget
            vars(self).update(curriculum=self.curriculum.model_copy(update={"budget": "most"}))
        return self

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        nodes, positions, layout = self.task.fewest_ids(), self.model.n_positions, self.layout
        if nodes > self.data.node_ids:
            raise ValueError(
                f"the task has {nodes} nodes, more than data.node_ids={self.data.node_ids}"
            )
        graph_settings = {
            "data.node_ids": self.data.node_ids != DataConfig().node_ids,
            "data.id_pool": self.data.id_pool,
            "shuffle_nodes": self.shuffle_nodes,
        }
        by_depth = self.method.thinks_by_depth(layout)
        self.task.check_use(
            (key for key, is_set in graph_settings.items() if is_set),
            thinks_by_depth=by_depth and variety(self.task).least_hops < layout.last_stage,
        )
        if not nodes <= self.id_pool <= layout.vocabulary.node_ids:
            raise ValueError(f"data.id_pool must be from {nodes} to data.node_ids")
        self.method.check_layout(layout)
        if self._positions_for(layout.max_lengths) > positions:
            self.check_fits(self.task.sample(), layout.max_lengths)
        if self.warmup and self.warmup.length > positions:
            raise ValueError(
                f"warmup.length={self.warmup.length} is more than model.n_positions={positions}"
            )
        if self.fork and self.max_epochs <= self.forked_at:
            raise ValueError(
                f"max_epochs={self.max_epochs} leaves a fork at epoch {self.forked_at} nothing to "
                "train: its epochs count from its parent's start"
            )
        if self.batch_size % self.workers:
            raise ValueError(f"workers={self.workers} doesn't divide batch_size={self.batch_size}")
        if self.train_graphs is not None and self.epoch_rows > MOST_EPOCH_ROWS:
            raise ValueError(f"an epoch of a fixed set has at most {MOST_EPOCH_ROWS:,} rows")
        if self.steps_per_epoch is None and self.train_graphs is None:
            raise ValueError("fresh graphs (data.train_graphs=None) need steps_per_epoch")
        return self

    @model_validator(mode="after")
    def _thought_fits_curriculum(self) -> Self:
        thought, curriculum, layout = self.thought, self.method, self.layout
        if not thought.is_hidden_state() and (why := curriculum.why_no_feedback(layout)):
            raise ValueError(f"{why}, so it can't take thought={thought.name}")
        is_forced = isinstance(thought, Mixture) and thought.teacher_forcing
        if is_forced and not curriculum.labels_each_thought(layout):
            raise ValueError(
                "teacher forcing needs a label for every thought, which neither c_thought over 1 "
                "nor a curriculum that only asks for answers or writes text gives"
            )
        return self

    @model_validator(mode="after")
    def _model_can_run_it(self) -> Self:
        method, layout = self.method, self.layout
        if self.model.looped:
            if method.has_own_think() or not isinstance(method, Curriculum):
                raise ValueError(f"model.looped would replace the way that {method.name} thinks")
            if why := method.why_no_feedback(layout):
                raise ValueError(f"{why}, so it has no thoughts that model.looped could replace")
            if method.generation_limits(layout).steps is not None:
                raise ValueError(f"model.looped reads no text, which {method.name} writes")
            if not self.thought.is_hidden_state() or self.backprop_passes:
                raise ValueError(
                    "model.looped has no thoughts: it takes no thought or backprop_passes"
                )
        if self.model.lora and self.warmup:
            raise ValueError("adapters take no warm-up, which trains all weights: set warmup=None")
        if method.inherited_modules and not (self.init or self.fork):
            raise ValueError(
                f"{method.name} goes on from a run that has trained its module "
                f"{method.inherited_modules[0]}: name that run as init.arm or init.checkpoint"
            )
        if self.backprop_passes and (method.has_own_think() or not isinstance(method, Curriculum)):
            raise ValueError(
                f"backprop_passes can't count the passes of {method.name}, which can stop "
                "gradients with rollout.detach()"
            )
        if self.backprop_passes and not (self.model.has_tuned_loop or self.layout.prompt_is_a_pass):
            raise ValueError("only GPT-2's tuned loop has backprop_passes, but for ATC's kind")
        return self

    @model_validator(mode="after")
    def _with_defaults_that_fit(self) -> Self:
        vars(self).update(fitting_defaults(self))
        return self

    @property
    def method(self) -> Method:
        return method_for(self.curriculum, self.model.tokens is not None, self.model.looped)

    @property
    def layout(self) -> Layout:
        sizes = self.vocabulary, self.task.max_lengths()
        return self.method.layout_for(*sizes, self.max_latent_stage, self.c_thought)

    @property
    def vocabulary(self) -> Vocabulary:
        return self.task.vocabulary_for(self.data.node_ids)

    def benchmark_hashes(self) -> dict[str, str]:
        """A hash of each benchmark's questions and answers, which holds however it is saved."""
        if not isinstance(self.task, texts.Texts):
            return {}
        hashes = {}
        for name in self.task.benchmarks or ():
            try:
                table = self.task.benchmark(name, self.vocabulary).table()
            except InputError as error:
                raise InputError(f"the benchmark {name}: {error}") from None
            hashes[name] = short_hash([list(table["prompt"]), list(table["answer"])])
        return hashes

    def check_fits(self, tasks: Examples, max_lengths: MaxLengths | None = None) -> None:
        needed, positions = (
            self._positions_for(max_lengths or tasks.max_lengths),
            self.model.n_positions,
        )
        if needed > positions and tasks.is_ragged:  # such rows take no place for padding
            thoughts = self.method.most_thoughts(self.layout)
            between = self.method.special_tokens.length(thoughts)
            needed = int(tasks.lengths.max() + between) + self.method.added_tokens(self.layout)
        if needed > positions:
            row = tasks[tasks.lengths.argmax(axis=0, keepdims=True)]
            longest = {name: column[0] for name, column in row.table().items()}
            raise InputError(
                f"a row with its thoughts takes {needed} positions, more than "
                f"model.n_positions={positions}, as in {shown(longest)}"
            )

    def _positions_for(self, max_lengths: MaxLengths) -> int:
        layout = replace(self.layout, max_lengths=max_lengths)
        return max_lengths.prompt - 1 + self.method.longest_suffix(layout, layout.last_stage)

    @property
    def has_one_shape(self) -> bool:
        """Whether all its tasks have the same depth, and as many right words at each hop."""
        return variety(self.task).only_task is not None

    @property
    def is_gated(self) -> bool:
        return isinstance(self.staging, Gated)

    @property
    def forked_at(self) -> int:
        """How many of the run's epochs are its parent's."""
        return self.fork.epoch if self.fork else 0

    @property
    def id_pool(self) -> int:
        """Training uses the node ids below this."""
        return self.data.id_pool or self.task.fewest_ids() or self.vocabulary.node_ids

    @property
    def train_graphs(self) -> int | None:
        """The size of the training set, or None where every step draws fresh graphs."""
        if isinstance(self.task, FromFiles):
            return len(self.task.splits(self.vocabulary)[Split.TRAIN])
        return self.data.train_graphs

    @property
    def epoch_rows(self) -> int:
        """The rows of `steps_per_epoch`, or else of one pass over the training set."""
        if self.steps_per_epoch:
            return self.steps_per_epoch * self.batch_size
        return self.task.rows_in_a_pass(self.train_graphs or 0, self.batch_size)

    @property
    def epoch_steps(self) -> int:
        return -(-self.epoch_rows // self.batch_size)

    @property
    def schedule(self) -> LRSchedule | None:
        """`lr_schedule`, counted in steps."""
        if isinstance(self.lr_schedule, CosineByEpochs):
            return self.lr_schedule.in_steps(self.epoch_steps)
        return self.lr_schedule

    @property
    def tokens_at_once(self) -> int | None:
        """The most tokens in a part of a batch. On a GPU, the default is what fits its memory."""
        return self.hardware.tokens_at_once or (CPU_TOKENS_AT_ONCE if self.model.is_large else None)

    @property
    def has_fixed_shapes(self) -> bool:
        """Whether all the steps of a stage run on tensors of the same shapes."""
        return not (self.backprop_passes or self.tokens_at_once)

    @property
    def truncates_each_label(self) -> bool:
        """Whether `backprop_passes` cuts rows that have labels to train before its last pass."""
        last_stage, passes = self.layout.last_stage, self.method.most_passes(self.layout)
        if self.backprop_passes is None or self.backprop_passes >= passes:
            return False
        return self.uniform_prob > 0 or variety(self.task).least_hops < last_stage

    def with_threads(self, threads: int) -> Self:
        hardware = self.hardware.model_copy(update={"threads": threads})
        return self.model_copy(update={"hardware": hardware})

    def stage_after(self, history: Sequence[EpochRecord]) -> int:
        """The stage of the next epoch. A user's rule gets its own list, which it may change."""
        last_stage = self.layout.last_stage
        if not last_stage:
            return 0
        if history:
            seen = history if is_ours(type(self.staging)) else map(EpochRecord.for_staging, history)
            stage = int(self.staging.next_stage(list(seen), last_stage))
        else:
            stage = self.staging.first_stage(last_stage)
        if not 0 <= stage <= last_stage:
            raise ValueError(f"the staging rule chose stage {stage}, outside 0 to {last_stage}")
        return stage

    def identity(self, settings: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The config's settings or the given ones, less any that can't affect a run like this."""
        flat = identity(settings or json.loads(self.as_json()))
        return flat | dict.fromkeys(
            k for k, is_idle in self.idle(flat).items() if is_idle and k in flat
        )

    def idle(self, flat: Mapping[str, Any]) -> dict[str, bool]:
        """Whether each setting has no effect at its value, where only the classes can tell."""
        passes = self.method.most_passes(self.layout)
        is_whole = is_ours(type(self.curriculum)) and (flat.get("backprop_passes") or 0) >= passes
        is_least = flat.get("data.id_pool") == self.task.fewest_ids()
        return {
            "gate_rows": self.has_one_shape,
            "data.id_pool": is_least,
            "backprop_passes": is_whole,
        }

    def recorded(self) -> dict[str, Any]:
        """A checkpoint's settings, with what it takes to use it where the classes are absent."""
        recorded = self.settings()
        if description := self.model.description:
            recorded["pretrained"] = json.dumps(description)
        elif words := self.vocabulary.words:
            recorded["words"] = list(words)
        if self.vocabulary.words:
            recorded["extent"] = list(self.task.max_lengths())
        if self.method.has_own_inference():
            recorded[OWN_INFERENCE] = True
        return recorded

    def as_json(self) -> str:
        return json.dumps(self.settings(), default=_refuse_option)

    @property
    def config_id(self) -> str:
        """What its seeds have in common, in a sweep that doesn't hold it under another id."""
        return digest(self.identity())

    @property
    def run_id(self) -> str:
        return new_run_id(self.config_id, self.seed)


def _refuse_option(value: object) -> NoReturn:
    raise InputError(
        f"an option holds a {type(value).__name__}, which a run can't record: "
        "use numbers, text, booleans, and lists or dicts of those"
    )
