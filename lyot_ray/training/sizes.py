"""How many weights a run trains, and how many it only holds."""

from contextlib import suppress
from typing import NamedTuple

from lyot_ray.config.run_config import RunConfig


class Sizes(NamedTuple):
    trained: int
    """The weights that have gradients and an optimizer's state, and that a checkpoint holds."""
    frozen_bytes: int = 0


_known: dict[str, Sizes] = {}


def sizes_of(config: RunConfig) -> Sizes:
    """A large model with adapters or a method's modules is built with no values, and counted."""
    if not config.model.is_large or not (config.model.lora or config.method.has_modules()):
        return Sizes(config.model.weights)
    key = repr((config.model, config.curriculum, config.thought, config.precision))
    if key not in _known:
        _known[key] = Sizes(config.model.weights)
        with suppress(Exception):  # a user's module may need values, and its own check will tell
            _known[key] = _counted(config)
    return _known[key]


def _counted(config: RunConfig) -> Sizes:
    import torch

    from lyot_ray.model.backbone import Backbone
    from lyot_ray.model.latent import LatentModel

    with torch.device("meta"):
        backbone = Backbone.build(config.model, config.vocabulary)
        added = LatentModel(backbone, config.method, config.thought.build).added_parameters()
    trained = sum(each.numel() for each in (*backbone.trained_parameters(), *added))
    frozen = sum(each.nbytes for each in backbone.parameters() if not each.requires_grad)
    if config.precision == "bf16" and config.model.lora and config.model.lora.frozen != "bf16":
        frozen += frozen // 2  # each has a copy in bf16
    return Sizes(trained, frozen)
