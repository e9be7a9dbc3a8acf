"""Checkpoints: the whole training state in one safetensors file, which runs no code to load."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from lyot_ray.checkpoints.base import Base
from lyot_ray.checkpoints.lineage import Lineage
from lyot_ray.errors import InputError, refuse_lfs_pointer
from lyot_ray.model.latent import Weights
from lyot_ray.records import EpochRecord, Score
from lyot_ray.store.ancestry import ancestors
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location
from lyot_ray.store.upgrade import upgraded_config, upgraded_guard

FORMAT_VERSION = 5
METADATA_KEY = "lyot_ray"
SIZE_BYTES = 8
"""A safetensors file starts with the size of its JSON header."""
SCORED = ("transformer", "thought", "method")
UNAVERAGED = ("stepped", "stepped_thought", "stepped_method")
"""How a file's tensors begin, for each part of `Weights`."""


class DamagedCheckpointError(InputError):
    pass


@dataclass(frozen=True)
class Checkpoint:
    """`weights` are the scored model's, less a head that is tied to its token embedding.

    Where that model is an average, `unaveraged` holds the weights that training goes on from.
    """

    weights: Weights
    unaveraged: Weights | None
    optimizer: dict[str, Tensor]
    config: dict[str, Any]
    warmup: dict[str, Score]
    history: list[EpochRecord]
    train_seconds: float
    inherited_steps: int = 0
    """The steps that the run took from a sibling, and didn't train itself."""
    partway: dict[str, Any] | None = None
    """An unfinished epoch's `steps`, the sums of their `loss` and its `parts`, and a `guard`."""
    lineage: Lineage = field(default_factory=Lineage)
    began_from: int = 0
    """The epoch of the checkpoint that the run's first weights came from."""
    base: Base | None = None
    """The frozen weights, which a checkpoint of adapters only names."""

    @property
    def steps(self) -> int:
        return self.history[-1].step if self.history else 0

    def write(self, folder: SweepFolder, file: Location) -> None:
        if self.base:
            self.base.keep_in(folder)
        folder.put(file, self.to_bytes())

    def to_bytes(self) -> bytes:
        parts = dict(zip(SCORED, self.weights, strict=True)) | {"optimizer": self.optimizer}
        if self.unaveraged:
            parts |= zip(UNAVERAGED, self.unaveraged, strict=True)
        parts["lineage"] = {"questions": torch.tensor(self.lineage.questions.view(np.int64))}
        tensors = {
            f"{part}.{name}": tensor.detach().cpu().contiguous()
            for part, named in parts.items()
            for name, tensor in named.items()
        }
        facts = {
            "format": FORMAT_VERSION,
            "config": self.config,
            "warmup": {name: asdict(score) for name, score in self.warmup.items()},
            "history": [vars(record) for record in self.history],
            "train_seconds": self.train_seconds,
            "inherited_steps": self.inherited_steps,
            "partway": self.partway,
            "lineage": self.lineage.runs,
            "began_from": self.began_from,
            "base": self.base and self.base.key,
        }
        return safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(facts, default=vars)})

    @classmethod
    def read(cls, file: Location) -> Self:
        refuse_lfs_pointer(file, content := file.read())
        with _named_if_damaged(file):
            tensors, facts = safetensors.torch.load(content), _facts(content, file)
        weights, unaveraged = (
            Weights(*(_part(tensors, f"{name}.") for name in names))
            for names in (SCORED, UNAVERAGED)
        )
        return cls(
            weights,
            unaveraged if unaveraged.backbone else None,
            _part(tensors, "optimizer."),
            facts["config"],
            _scores(facts["warmup"]),
            _history(facts),
            facts["train_seconds"],
            facts.get("inherited_steps", 0),
            facts.get("partway"),
            _lineage(facts, tensors, file),
            facts.get("began_from", 0),
            _base(facts, file),
        )


def history_in(file: Location) -> list[EpochRecord]:
    with _named_if_damaged(file):
        return _history(_header_facts(file))


def config_in(file: Location) -> dict[str, Any]:
    with _named_if_damaged(file):
        return dict(_header_facts(file)["config"])


def base_in(file: Location) -> Base | None:
    with _named_if_damaged(file):
        return _base(_header_facts(file), file)


def _base(facts: dict[str, Any], file: Location) -> Base | None:
    return Base.of_checkpoint(key, file, facts["config"]) if (key := facts.get("base")) else None


def _header_facts(file: Location) -> dict[str, Any]:
    """Reads the header alone, as the tensors may be large and far away."""
    return _facts(file.read_start(SIZE_BYTES + _header_size(file.read_start(SIZE_BYTES))), file)


@contextmanager
def _named_if_damaged(file: Location) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (SafetensorError, ValueError, KeyError) as error:
        message = f"{file} is truncated, or isn't a lyot-ray checkpoint ({error})"
        raise DamagedCheckpointError(message) from None


def _header_size(content: bytes) -> int:
    return int.from_bytes(content[:SIZE_BYTES], "little")


def _facts(content: bytes, file: Location) -> dict[str, Any]:
    header = json.loads(content[SIZE_BYTES : SIZE_BYTES + _header_size(content)])
    facts: dict[str, Any] = json.loads(header["__metadata__"][METADATA_KEY])
    if facts["format"] > FORMAT_VERSION:
        raise InputError(f"{file} has format {facts['format']}, which needs a newer lyot-ray")
    if within := facts.get("partway"):
        within["guard"] = upgraded_guard(within["guard"], facts["config"])
    return facts | {"config": upgraded_config(facts["config"])}


def _lineage(facts: dict[str, Any], tensors: dict[str, Tensor], file: Location) -> Lineage:
    if "lineage" in facts:
        return Lineage(tensors["lineage.questions"].numpy().view(np.uint64), (*facts["lineage"],))
    config = facts["config"]
    return Lineage.of_settings([(config, len(facts["history"])), *ancestors(config, file)])


def _history(facts: dict[str, Any]) -> list[EpochRecord]:
    return [EpochRecord(**{**r, "scores": _scores(r["scores"])}) for r in facts["history"]]


def _part(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def _scores(plain: dict[str, dict[str, Any]]) -> dict[str, Score]:
    return {name: Score(**score) for name, score in plain.items()}
