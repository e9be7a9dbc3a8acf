"""A trained model from any checkpoint, ours or not."""

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from pydantic import Field, ValidationError
from torch import Tensor

from lyot_ray import hub
from lyot_ray.checkpoints.base import Base
from lyot_ray.checkpoints.card_format import body_weights, is_torch_file, read_torch_file
from lyot_ray.checkpoints.folders import (
    exported_weights,
    modules_beside,
    recorded_shape,
    settings_beside,
)
from lyot_ray.checkpoints.format import METADATA_KEY, Checkpoint
from lyot_ray.checkpoints.lineage import Lineage
from lyot_ray.checkpoints.recorded_task import check_task_files, recorded_task
from lyot_ray.config.resolve import explain, layered, validated
from lyot_ray.config.run_config import OWN_INFERENCE
from lyot_ray.config.thoughts import Hidden, Thought
from lyot_ray.errors import InputError
from lyot_ray.methods.choice import method_for
from lyot_ray.methods.labelled import Ring
from lyot_ray.methods.method import Method
from lyot_ray.methods.stages import Layout
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.config import GPT2, ModelConfig, with_description_cached
from lyot_ray.model.latent import LatentModel
from lyot_ray.records import LAST_STAGE, LINEAGE_NAME
from lyot_ray.settings import Config
from lyot_ray.store.ancestry import ancestors
from lyot_ray.store.fetch import local_file
from lyot_ray.store.location import Location
from lyot_ray.store.upgrade import upgraded_config
from lyot_ray.tasks.examples import Examples, Ints, MaxLengths
from lyot_ray.tasks.families import Family, Star
from lyot_ray.tasks.fields import Fields
from lyot_ray.tasks.files import TaskFile
from lyot_ray.tasks.reading import fields_for, read_file
from lyot_ray.tasks.splits import Split
from lyot_ray.tasks.task import Task
from lyot_ray.tasks.text_files import USUAL
from lyot_ray.tasks.vocabulary import SYMBOLS, Vocabulary

CARD_HEADS, CARD_SHAPE = 8, (40, 768, 1024, 2)
"""The published model's heads, which its file lacks, and its tokens, width, positions, layers."""
STAGE_COUNT = "stage_count"
"""An export's settings have this, as it holds no history."""
MOST_NODE_IDS = 4096


@dataclass(frozen=True)
class TrainedModel:
    """`settings` is the config that trained the weights, which only our own files record."""

    name: str
    weights: dict[str, Tensor]
    heads: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    epoch: int = 0
    stage: int = 0
    metrics: dict[str, Any] = field(default_factory=dict)
    top_stage: int | None = None
    """The highest stage that it trained, where its file has the history."""
    thought_weights: dict[str, Tensor] = field(default_factory=dict)
    method_weights: dict[str, Tensor] = field(default_factory=dict)
    held_out: Split = Split.TEST
    """The graphs that it is asked about. While it trains, they are the validation graphs."""
    recorded_lineage: Lineage | None = None
    base: Base | None = None
    """The frozen weights, where `weights` are those of adapters."""
    device: torch.device | str = "cpu"
    inference: str | None = None
    """How it is asked otherwise than it trained, if it is, as the settings that differ."""

    @classmethod
    def load(cls, source: str, heads: int | None = None) -> Self:
        path = local_file(source)
        found = cls._from_torch(path) if is_torch_file(path) else cls._from_safetensors(path)
        found = replace(found, settings=upgraded_config(found.settings))
        if found.base and source.startswith("s3://"):  # only the checkpoint was copied here
            near = Location.parse(source)
            found = replace(found, base=Base.of_checkpoint(found.base.key, near, found.settings))
        recorded = found.settings.get("model", {}).get("n_head")
        if heads and recorded and heads != recorded:
            raise InputError(f"{source} was trained with {recorded} heads, not {heads}")
        return replace(found, name=source, heads=recorded or heads)

    @classmethod
    def _from_safetensors(cls, path: Path) -> Self:
        try:
            with safetensors.safe_open(path, "pt") as file:
                if METADATA_KEY not in (file.metadata() or {}):
                    return cls._from_folder(path)
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is truncated or damaged ({error})") from None
        return cls.of_checkpoint(Checkpoint.read(Location(str(path))))

    @classmethod
    def _from_folder(cls, path: Path) -> Self:
        """Bare weights, with whatever the files of a transformers folder beside them say."""
        found = cls("", {}, settings=settings_beside(path))
        if found.settings and (lineage := path.with_name(LINEAGE_NAME)).is_file():
            found = replace(found, recorded_lineage=Lineage.from_json(lineage.read_text()))
        if found.settings:
            thought, method = modules_beside(path)
            found = replace(found, thought_weights=thought, method_weights=method)
        if shape := found._recorded_shape:
            return replace(found, weights=exported_weights(path, shape, found.vocabulary))
        return replace(found, weights=body_weights(safetensors.torch.load_file(path), path))

    @classmethod
    def of_checkpoint(cls, ours: Checkpoint) -> Self:
        heads, settings = ours.config["model"]["n_head"], with_description_cached(ours.config)
        found = cls(
            "",
            ours.weights.backbone,
            heads,
            settings,
            thought_weights=ours.weights.thought,
            method_weights=ours.weights.method,
            recorded_lineage=ours.lineage,
            base=ours.base,
        )
        if ours.history:
            last = ours.history[-1]
            metrics = {name: score.value for name, score in last.scores.items()}
            found = replace(found, epoch=last.epoch, stage=last.stage, metrics=metrics)
            found = replace(found, top_stage=max(record.stage for record in ours.history))
        return found

    @classmethod
    def _from_torch(cls, path: Path) -> Self:
        content = read_torch_file(path)
        if not isinstance(content.get("model"), dict):
            return cls("", body_weights(content, path))
        facts = {key: content[key] for key in ("epoch", "stage", "metrics") if key in content}
        settings = json.loads(content.get(METADATA_KEY, "{}"))
        return cls("", body_weights(content["model"], path), settings=settings, **facts)

    @cached_property
    def _recorded_shape(self) -> ModelConfig | None:
        return recorded_shape(self.settings)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        if "data" in self.settings or (self._recorded_shape and self._recorded_shape.tokens):
            return vocabulary_in(self.settings)
        tokens = len(self.weights["wte.weight"])
        if not 0 < tokens - len(SYMBOLS) <= MOST_NODE_IDS:
            raise InputError(
                f"{self.name} has {tokens:,} tokens, which aren't node ids and symbols: "
                "a model of text starts a run, as model.pretrained or init.checkpoint"
            )
        return Vocabulary(tokens - len(SYMBOLS))

    @cached_property
    def shape(self) -> ModelConfig:
        if self._recorded_shape:
            return self._recorded_shape
        positions, width = self.weights["wpe.weight"].shape
        layers = len({key.split(".")[1] for key in self.weights if key.startswith("h.")})
        if not (heads := self.heads):
            if (len(self.vocabulary), width, positions, layers) != CARD_SHAPE:
                raise InputError(
                    f"{self.name} doesn't say how many attention heads it has, and isn't the "
                    "published model: pass that number as --heads or `heads=`"
                )
            heads = CARD_HEADS
        if width % heads or not layers:
            raise InputError(
                f"{self.name} has {layers} layers of width {width}, which can't have "
                f"{heads} heads; pass its own number as --heads"
            )
        dropout = self.settings.get("model", {}).get("dropout", 0.1)
        return ModelConfig(
            n_layer=layers, n_head=heads, n_embd=width, n_positions=positions, dropout=dropout
        )

    @cached_property
    def backbone(self) -> Backbone:
        backbone = Backbone.build(self.shape, self.vocabulary, to_load=True)
        if self.base:
            backbone.load_base(self.base.tensors())
        try:
            backbone.load_weights(self.weights)
        except ValueError as error:
            kind = self.shape.architecture.replace(GPT2, "GPT-2")
            raise InputError(f"{self.name} isn't a whole {kind}: {error}") from None
        return backbone.to(self.device).eval()

    @property
    def thought_name(self) -> str:
        return str(self.settings.get("thought", {}).get("name", Hidden.name))

    @cached_property
    def thought(self) -> Thought:
        """A file names its class and never holds it, so a user's must have been loaded."""
        if not (recorded := Thought.as_recorded(self.settings.get("thought", Hidden().settings()))):
            raise InputError(
                f"{self.name} feeds back the thought {self.thought_name!r}, whose class isn't "
                "loaded: pass the search space that defines it, as --space or `space=`"
            )
        try:
            return Thought.model_validate(recorded)
        except ValidationError as error:
            raise InputError(
                f"{self.name} doesn't fit its thought's class: {explain(error)}"
            ) from None

    @cached_property
    def model(self) -> LatentModel:
        """The backbone with its trained modules, which takes the classes that trained it."""
        seed = self.settings.get("seed", 0)
        model = LatentModel(self.backbone, self.method, self.thought.build, seed)
        model.load_thought(self.thought_weights)
        if self.inference:
            model.take_modules(self.method_weights)
        else:
            model.load_modules(self.method_weights)
        return model

    @cached_property
    def curriculum(self) -> Method:
        """The method as its settings name it. The published layout is Coconut's, and names none."""
        settings = self.settings.get("curriculum", Ring(budget="depth").settings())
        if not (recorded := Method.as_recorded(settings)):
            raise InputError(
                f"{self.name} has the unknown curriculum {settings['name']!r}: "
                "pass the search space that defines it, as --space or `space=`"
            )
        try:
            return Method.model_validate(recorded)
        except ValidationError as error:
            problem = explain(error)
            raise InputError(f"{self.name} doesn't fit its method's class: {problem}") from None

    @cached_property
    def method(self) -> Method:
        return method_for(self.curriculum, self.vocabulary.has_tokenizer, self.shape.looped)

    def positions_needed(self, tasks: Examples, thoughts: Ints) -> Ints:
        return self.method.positions_needed(tasks, thoughts, self.layout(tasks.max_lengths))

    @property
    def usual_layout(self) -> Layout:
        return self.layout(self.max_lengths or MaxLengths(1, 1, 1, 1, 1))

    def why_no_thoughts(self) -> str | None:
        return self.method.why_no_thoughts(self.usual_layout)

    def why_no_patch(self) -> str | None:
        return self.method.why_no_patch(self.usual_layout)

    def read_file(self, file: str | Path, fields: Fields = USUAL) -> TaskFile:
        path, task = hub.local_path(file), self.settings.get("task", {})
        if "train" in task and task.get("fields"):
            fields = fields_for(path, fields, Fields(**task["fields"]))
        return read_file(path, self.vocabulary, self.max_lengths, fields)

    @property
    def lineage(self) -> Lineage:
        """A `.pt` export has only its own run's settings, and other people's files nothing."""
        if self.recorded_lineage or "task" not in self.settings:
            return self.recorded_lineage or Lineage()
        own = self.settings, self.epoch or self.settings.get("max_epochs", 0)
        return Lineage.of_settings([own, *ancestors(self.settings, None)])

    @cached_property
    def max_lengths(self) -> MaxLengths | None:
        """The sizes of the examples that it trained on, if those are known."""
        if "extent" in self.settings:
            return MaxLengths(*self.settings["extent"])
        return self.task.max_lengths() if self.task else None

    @cached_property
    def task(self) -> Task | None:
        """The task that trained it, if that is recorded and can be rebuilt here."""
        return recorded_task(self.settings.get("task", {}), self.vocabulary)

    def check_task_files(self) -> None:
        check_task_files(self.settings.get("task", {}))

    def layout(self, max_lengths: MaxLengths) -> Layout:
        """The layout for tasks of that size. A budget that ignores depth stays as trained."""
        layout, stages = self.layout_reaching(max_lengths), self.stage_count
        if self.method.ignores_depth() and self.max_lengths:
            layout = self.layout_reaching(self.max_lengths)
        elif self.method.ignores_depth() and stages:
            layout = self.layout_reaching(max_lengths._replace(steps=stages, hops=stages))
            layout = replace(layout, last_stage=min(layout.last_stage, stages - 1))
        return replace(layout, max_lengths=max_lengths.widened(self.max_lengths))

    def layout_reaching(self, max_lengths: MaxLengths) -> Layout:
        """The layout as it would be, had the model trained on tasks of that size."""
        cap, c_thought = self.settings.get("max_latent_stage"), self.settings.get("c_thought", 1)
        return self.method.layout_for(self.vocabulary, max_lengths, cap, c_thought)

    @property
    def stage_count(self) -> int:
        """How many stages its file shows, by their scores or by the stage that it reached."""
        scored = sum(
            str(name).startswith("stage") and name.endswith("/acc") for name in self.metrics
        )
        last = max(scored, self.stage, int(self.metrics.get(LAST_STAGE, 0)))
        return int(self.settings.get(STAGE_COUNT, last and last + 1))

    def asked_otherwise(self, changed: Mapping[str, Any], inference: str) -> Self:
        """The model under those settings. It shares its backbone, with any hooks and edits."""
        _, thought, method = self.model.weights()
        asked = replace(self, settings=self.settings | dict(changed), inference=inference)
        asked = replace(asked, thought_weights=thought, method_weights=method)
        asked.settings[OWN_INFERENCE] = asked.method.has_own_inference()
        vars(asked)["backbone"] = backbone = copy.copy(self.backbone)
        backbone.shape, backbone.vocabulary = asked.shape, asked.vocabulary
        return asked

    def described(self, settings: Mapping[str, Any]) -> Self:
        """The same model, with what its file doesn't say of how it was trained."""
        given = validated(_Training, layered(_Training, {}, settings))
        if not isinstance(given.task, Family):
            raise InputError(f"{self.name} doesn't record its words, so it can only read graphs")
        said = {
            key: value for key, value in given.settings().items() if key in given.model_fields_set
        }
        return replace(self, settings=self.settings | said)


class _Training(Config):
    task: Task = Star()
    curriculum: Method = Ring()
    c_thought: int = Field(1, ge=1)
    max_latent_stage: int | None = Field(None, ge=0)


def vocabulary_in(settings: Mapping[str, Any]) -> Vocabulary:
    if (shape := recorded_shape(settings)) and (tokens := shape.tokens):
        return tokens
    if "words" in settings:
        return Vocabulary.of_words(settings["words"])
    return Vocabulary(settings["data"]["node_ids"])
