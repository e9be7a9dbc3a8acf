"""Checkpoints: the whole training state in one safetensors file, which runs no code to load."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Self

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from lyot_ray.errors import InputError
from lyot_ray.records import EpochRecord, Score

FORMAT_VERSION = 1
METADATA_KEY = "lyot_ray"


class DamagedCheckpointError(InputError):
    pass


@dataclass(frozen=True)
class Checkpoint:
    """`weights` is the scored model's body, to whose token embedding the head is tied.

    Where that model is an average, `stepped` holds the weights that training goes on from.
    """

    weights: dict[str, Tensor]
    stepped: dict[str, Tensor]
    optimizer: dict[str, Tensor]
    config: dict[str, Any]
    warmup: dict[str, Score]
    history: list[EpochRecord]
    train_seconds: float

    def to_bytes(self) -> bytes:
        parts = {"transformer": self.weights, "stepped": self.stepped, "optimizer": self.optimizer}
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
        }
        return safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(facts, default=vars)})

    @classmethod
    def from_bytes(cls, content: bytes, source: str) -> Self:
        try:
            tensors = safetensors.torch.load(content)
            header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            facts = json.loads(header["__metadata__"][METADATA_KEY])
        except (SafetensorError, ValueError, KeyError) as error:
            message = f"{source} is truncated, or isn't a lyot-ray checkpoint ({error})"
            raise DamagedCheckpointError(message) from None
        if facts["format"] > FORMAT_VERSION:
            raise InputError(f"{source} has format {facts['format']}, which needs a newer lyot-ray")
        history = [EpochRecord(**{**r, "scores": _scores(r["scores"])}) for r in facts["history"]]
        return cls(
            _part(tensors, "transformer."),
            _part(tensors, "stepped."),
            _part(tensors, "optimizer."),
            facts["config"],
            _scores(facts["warmup"]),
            history,
            facts["train_seconds"],
        )


def _part(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def _scores(plain: dict[str, dict[str, Any]]) -> dict[str, Score]:
    return {name: Score(**score) for name, score in plain.items()}
