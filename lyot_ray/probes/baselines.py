"""A pretrained model as it comes, asked like one that a run has trained."""

from collections.abc import Mapping
from typing import Any

from lyot_ray import hub
from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.config.resolve import layered, validated
from lyot_ray.errors import InputError
from lyot_ray.methods.text import Text
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.config import BASELINE, ModelConfig
from lyot_ray.model.pretrained import loaded_again
from lyot_ray.probes.inference import asked_with
from lyot_ray.runs.lookup import Pretrained

REVISION = "model.revision"


def load_pretrained(source: Pretrained, settings: Mapping[str, Any]) -> TrainedModel:
    """It writes after the prompt with no thoughts, and its last number is its answer."""
    where: dict[str, Any] = {"pretrained": source.name, **BASELINE}
    if REVISION in settings:
        where = layered(ModelConfig, where, {"revision": settings[REVISION]})
    try:
        shape = validated(ModelConfig, where)
    except InputError as error:
        raise InputError("; and ".join(filter(None, [source.no_run, str(error)]))) from None
    if "lineage" in shape.description:  # an export of ours on the Hub, which may have thoughts
        revision = f"@{shape.revision}" if shape.revision else ""
        model = TrainedModel.load(f"{hub.PREFIX}{source.name}{revision}")
    else:
        assert shape.tokens is not None
        weights = Backbone(loaded_again(shape)[1], shape, shape.tokens).weights()
        own = {"model": shape.settings(), "curriculum": Text(budget="most").settings()}
        model = TrainedModel(source.name, weights, shape.n_head, own)
    return asked_with(model, {key: each for key, each in settings.items() if key != REVISION})
