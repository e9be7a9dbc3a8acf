"""What a new run starts from: a checkpoint, another arm's best, or a pretrained model."""

import textwrap
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lyot_ray.checkpoints.card_format import is_torch_file, metas_weights
from lyot_ray.checkpoints.format import Checkpoint
from lyot_ray.checkpoints.retention import best_epoch
from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.config.run_config import RunConfig
from lyot_ray.config.thoughts import Hidden, Thought
from lyot_ray.errors import InputError
from lyot_ray.fingerprint import file_fingerprint
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.config import ModelConfig
from lyot_ray.model.feedback import Feedback
from lyot_ray.model.pretrained import first_weights, load_named_weights
from lyot_ray.store.folder import SweepFolder, by_epoch
from lyot_ray.store.reading import read_history, read_runs
from lyot_ray.tasks.vocabulary import Vocabulary


def feedback_of(thought: Thought, backbone: Backbone, seed: int) -> Feedback | None:
    if type(thought) is Hidden:
        return None
    return Feedback.built(thought.build, backbone.causal_lm, seed)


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
    sizes = {
        f"model.{key}": (getattr(shape, key), getattr(config.model, key))
        for key in ("architecture", "options", "n_layer", "n_head", "n_embd", "n_positions")
    } | {"data.node_ids": (vocabulary.node_ids, config.vocabulary.node_ids)}
    return " and ".join(
        f"{key}={theirs}" for key, (theirs, ours) in sizes.items() if theirs != ours
    )


def load_start(config: RunConfig, folder: SweepFolder, backbone: Backbone) -> TrainedModel | None:
    """Gives the backbone its first weights, and returns where they came from, unless at random."""
    model, init = config.model, config.init
    if init is None and not model.pretrained:
        return None
    if init is None:
        load_named_weights(backbone.causal_lm, first_weights(model), model.tokens)
        return TrainedModel(str(model.pretrained), {})
    if init.arm:
        start = _best_of(init.arm, (init.source(), config.seed), folder)
    elif not (file := Path(init.checkpoint)).is_file() or file_fingerprint(file) != init.source():
        raise InputError(
            f"{file}, which this config's runs start from, has changed or gone: restore it, "
            "or name other weights for new runs, as with RUN@EPOCH"
        )
    elif model.pretrained and is_torch_file(file):
        weights = metas_weights(file)
        try:
            load_named_weights(backbone.causal_lm, weights, model.tokens)
        except InputError as error:
            raise InputError(f"{file} doesn't fit {model.pretrained}: {error}") from None
        return TrainedModel(str(file), {})
    else:
        start = TrainedModel.load(str(file), model.n_head)
    if needed := other_sizes(start.shape.settings(), start.vocabulary, config):
        raise InputError(f"to start from {start.name}, set {needed}")
    backbone.load_weights(start.backbone.weights())
    return start


def _best_of(arm: str, run: tuple[str, int], folder: SweepFolder) -> TrainedModel:
    for row in (row for row in read_runs(folder) if (row.config_id, row.seed) == run):
        saved = by_epoch(folder.checkpoints(row.run_id))
        if epochs := [epoch for epoch in saved if epoch <= row.epochs]:
            best = Checkpoint.read(saved[best_epoch(epochs, read_history(folder, row.run_id))])
            return replace(TrainedModel.of_checkpoint(best), name=f"the arm {arm}")
    raise InputError(f"it starts from {arm} seed {run[1]}, of which the sweep has no checkpoint")
