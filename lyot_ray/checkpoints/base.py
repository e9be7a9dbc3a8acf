"""The frozen weights under a run's adapters. Checkpoints name them, and a sweep keeps one copy."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, Self

import safetensors.torch
from torch import Tensor

from lyot_ray.cache import read_or_make
from lyot_ray.errors import InputError
from lyot_ray.fingerprint import DIGITS
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.config import ModelConfig, with_description_cached
from lyot_ray.model.pretrained import weights_file
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location

PREFIX = "base-"
LEVELS_UP = 4
"""How far a sweep's folder may be above a checkpoint's file."""


@dataclass(frozen=True)
class Base:
    """`key` is its file's name among a sweep's bases, and has the hash of its content."""

    key: str
    read: Callable[[], bytes] = field(compare=False)

    @classmethod
    def of_backbone(cls, backbone: Backbone) -> Self:
        def content() -> bytes:
            weights = backbone.base().items()
            return safetensors.torch.save({name: each.cpu().contiguous() for name, each in weights})

        return cls(_key_of(content()), content)

    @classmethod
    def of_first_weights(cls, shape: ModelConfig) -> Self:
        key = str(shape.weights_key)
        return cls(key, lambda: read_or_make(key, lambda: weights_file(shape)))

    @classmethod
    def of_checkpoint(cls, key: str, file: Location, config: Mapping[str, Any]) -> Self:
        """It is looked for only when it is read: in the checkpoint's sweep, or beside the file."""

        def find() -> bytes:
            for place in _places(key, file):
                if place.exists():
                    return place.read()
            missing = (
                f"{file} holds only adapters, and their base is missing: put {key}, from "
                "bases/ of the sweep that trained it, beside the file"
            )
            if key.startswith(PREFIX):
                raise InputError(missing)
            try:
                return weights_file(
                    ModelConfig.model_validate(with_description_cached(config)["model"])
                )
            except InputError as error:
                raise InputError(f"{missing}, since {error}") from None

        return cls(key, lambda: read_or_make(key, find))

    def tensors(self) -> dict[str, Tensor]:
        content = self.read()
        try:
            if not self.key.startswith(PREFIX) or _key_of(content) == self.key:
                return safetensors.torch.load(content)
        except safetensors.SafetensorError:
            pass
        raise InputError(f"{self.key}, the base of the adapters, is damaged: restore that file")

    def keep_in(self, folder: SweepFolder) -> None:
        if not (file := folder.bases / self.key).exists():
            folder.put(file, self.read())


def _key_of(content: bytes) -> str:
    return PREFIX + sha256(content).hexdigest()[:DIGITS]


def _places(key: str, file: Location) -> Iterator[Location]:
    yield file / key  # it may be a run's folder
    for _ in range(LEVELS_UP):
        file = replace(file, path=file.path.rpartition("/")[0])
        if file.path:
            yield from (file / key, file / "bases" / key)
