"""What a new run starts from: a checkpoint, another arm's best, or a pretrained model."""

import textwrap
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lyot_ray.checkpoints.base import Base
from lyot_ray.checkpoints.card_format import is_torch_file, metas_weights
from lyot_ray.checkpoints.format import Checkpoint
from lyot_ray.checkpoints.lineage import Lineage
from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.config.parts import InitialWeights
from lyot_ray.config.run_config import RunConfig
from lyot_ray.config.thoughts import Hidden
from lyot_ray.errors import InputError, warn
from lyot_ray.fingerprint import file_fingerprint
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.config import ModelConfig
from lyot_ray.model.latent import LatentModel
from lyot_ray.model.named_weights import distinct_weights, load_named_weights, start_added_tokens
from lyot_ray.model.pretrained import differing_option, first_weights
from lyot_ray.records import Status, best_epoch, best_of_all
from lyot_ray.store.folder import SweepFolder, by_epoch
from lyot_ray.store.location import Location
from lyot_ray.store.reading import read_history, read_runs
from lyot_ray.store.schema import RunRow
from lyot_ray.tasks.vocabulary import Vocabulary


def other_sizes(model: Mapping[str, Any], vocabulary: Vocabulary, config: RunConfig) -> str:
    """The settings of a checkpoint's shape that the config doesn't have, or else nothing."""
    if vocabulary.words != config.vocabulary.words:
        words = textwrap.shorten(" ".join(vocabulary.words), 60) or "node ids"
        return (
            f"model.pretrained={name}"
            if (name := model["pretrained"])
            else f"a task of other words: {words}"
        )
    shape = ModelConfig.model_validate(model)
    is_same_kind = shape.pretrained and shape.architecture == config.model.architecture
    if is_same_kind and (option := differing_option(config.model, shape)):
        return f"model.pretrained={shape.pretrained}, whose config has {option}"
    sizes = {
        f"model.{key}": (getattr(shape, key), getattr(config.model, key))
        for key in ("architecture", "options", "n_layer", "n_head", "n_embd", "n_positions")
    } | {"data.node_ids": (vocabulary.node_ids, config.vocabulary.node_ids)}
    return " and ".join(
        f"{key}={theirs}" for key, (theirs, ours) in sizes.items() if theirs != ours
    )


def load_start(config: RunConfig, folder: SweepFolder, model: LatentModel) -> TrainedModel | None:
    """Gives the model its first weights, and returns where they came from, unless at random.

    The result's `base` is the one that the run's own adapters share with it, if there is one.
    """
    load = _load_under_adapters if config.model.lora else _load_backbone
    if (start := load(config, folder, model.backbone)) is None:
        return None
    thought = config.thought.name
    if start.thought_name == thought:
        model.load_thought(start.thought_weights)
    elif start.thought_name != Hidden.name:
        weights = ", with its learned weights" if start.thought_weights else ""
        warn(
            f"a run with thought={thought} drops the thought {start.thought_name!r} of "
            f"{start.name}{weights}"
        )
    model.restart_modules()
    _inherit_modules(model, start)
    return start


def _inherit_modules(model: LatentModel, start: TrainedModel) -> None:
    """A module goes on from the start's module of the same name. Any other starts anew."""
    own, theirs = model.weights().method, start.method_weights
    shared = _module_names(own) & _module_names(theirs)
    if lacking := sorted(set(model.method.inherited_modules) - shared):
        raise InputError(
            f"{model.method.name} goes on from a run that has trained its module {lacking[0]}, "
            f"and {start.name} has none"
        )
    kept = {key: each for key, each in own.items() if key.partition(".")[0] not in shared}
    taken = {key: each for key, each in theirs.items() if key.partition(".")[0] in shared}
    try:
        model.load_modules(kept | taken)
    except InputError as error:
        raise InputError(f"the modules of {start.name} don't fit this run's: {error}") from None
    if dropped := sorted(_module_names(theirs) - shared):
        warn(
            f"a run with curriculum={model.method.name} drops the trained module(s) "
            f"{', '.join(dropped)} of {start.name}"
        )


def _module_names(weights: Mapping[str, Any]) -> set[str]:
    return {key.partition(".")[0] for key in weights}


def _load_under_adapters(
    config: RunConfig, folder: SweepFolder, backbone: Backbone
) -> TrainedModel | None:
    """Adapters go on from the start's if they are alike. Any others are merged into the base."""
    model = config.model
    if config.init is None:
        if not model.pretrained:
            return None
        backbone.load_base((base := Base.of_first_weights(model)).tensors())
        lineage = pretrained_lineage(model)
        return TrainedModel(model.pretrained, {}, recorded_lineage=lineage, base=base)
    whole = Backbone.build(model.without_adapters(), backbone.vocabulary)
    start = _load_backbone(config, folder, whole)
    assert start is not None
    if start.base and model.lora and model.lora.computes_as(start.shape.lora):
        backbone.load_base(start.backbone.base())
        backbone.load_weights(start.weights)
        return start
    backbone.load_base(distinct_weights(whole.causal_lm))
    return replace(start, base=None)


def _load_backbone(
    config: RunConfig, folder: SweepFolder, backbone: Backbone
) -> TrainedModel | None:
    model, init = config.model, config.init
    if init is None and not model.pretrained:
        return None
    if init is None:
        load_named_weights(backbone.causal_lm, first_weights(model), model)
        return TrainedModel(str(model.pretrained), {}, recorded_lineage=pretrained_lineage(model))
    if init.arm:
        start = _best_of(init, config.seed, folder)
    elif not (file := Path(init.checkpoint)).is_file() or file_fingerprint(file) != init.source():
        raise InputError(
            f"{file}, which this config's runs start from, has changed or gone: restore it, "
            "or name other weights for new runs, as with RUN@EPOCH"
        )
    elif model.pretrained and is_torch_file(file):
        weights = metas_weights(file)
        try:
            load_named_weights(backbone.causal_lm, weights, model)
        except InputError as error:
            raise InputError(f"{file} doesn't fit {model.pretrained}: {error}") from None
        return TrainedModel(str(file), {})
    else:
        start = TrainedModel.load(str(file), model.n_head)
    if needed := other_sizes(start.shape.settings(), start.vocabulary, config):
        raise InputError(f"to start from {start.name}, set {needed}")
    backbone.load_weights(start.backbone.merged().weights())
    if (tokens := model.tokens) and _has_new_markers(config, start):
        start_added_tokens(backbone.causal_lm, tokens)
    return start


def pretrained_lineage(model: ModelConfig) -> Lineage:
    """The lineage is empty, unless the pretrained model is an export of ours."""
    recorded = model.description.get("lineage")
    return Lineage.from_json(recorded) if recorded else Lineage()


def _has_new_markers(config: RunConfig, start: TrainedModel) -> bool:
    """Whether the run has Coconut's tokens in its rows, and the start never had."""
    try:
        had_markers = start.method.has_thought_markers(start.usual_layout)
    except InputError:  # its class isn't loaded, so the tokens stay as it trained them
        return False
    return config.method.has_thought_markers(config.layout) and not had_markers


def parents_best(init: InitialWeights, parent: RunRow, folder: SweepFolder) -> Location:
    """The checkpoint that a child of that run starts from: its best, at the budget in `init`."""
    budget, name = init.arm_epochs or parent.epochs, f"{init.arm} seed {parent.seed}"
    saved = by_epoch(folder.checkpoints(parent.run_id))
    history = read_history(folder, parent.run_id)[:budget]
    epochs = [epoch for epoch in saved if epoch <= len(history)]
    if parent.epochs > budget and best_of_all(history, parent.forked_at) not in epochs:
        raise InputError(
            f"it starts from the best of the first {budget} epoch(s) of {name}, which has trained "
            f"on and no longer has that checkpoint: give that arm max_epochs={parent.epochs}"
        )
    if not epochs or (parent.epochs < budget and parent.status != Status.SOLVED):
        raise InputError(f"it starts from {name} after {budget} epoch(s), which the sweep lacks")
    return saved[best_epoch(epochs, history, parent.forked_at)]


def _best_of(init: InitialWeights, seed: int, folder: SweepFolder) -> TrainedModel:
    for row in read_runs(folder):
        if (row.config_id, row.seed) == (init.source(), seed):
            best = Checkpoint.read(parents_best(init, row, folder))
            return replace(TrainedModel.of_checkpoint(best), name=f"the arm {init.arm}")
    raise InputError(f"it starts from {init.arm} seed {seed}, of which the sweep has no checkpoint")
