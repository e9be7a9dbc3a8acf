"""Checkpoints: the whole training state in one safetensors file, which runs no code to load."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Self

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from lyot_ray.records import EpochRecord, InputError, Score
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location
from lyot_ray.training.state import RunState

FORMAT_VERSION = 1
METADATA_KEY = "lyot_ray"
KEEP_NEWEST = 2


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

    @classmethod
    def of(cls, state: RunState) -> Self:
        return cls(
            state.scored.transformer.state_dict(),
            {} if state.gpt2 is state.scored else state.gpt2.transformer.state_dict(),
            state.updater.tensors(),
            state.config.settings(),
            state.warmup,
            state.history,
            state.train_seconds,
        )

    def restore(self, state: RunState) -> None:
        state.scored.transformer.load_state_dict(self.weights)
        state.gpt2.transformer.load_state_dict(self.stepped or self.weights)
        state.updater.load(self.optimizer)
        state.warmup, state.history = self.warmup, self.history
        state.train_seconds = self.train_seconds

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


class Shelf:
    """A run's checkpoints: the newest two, and the one with the best validation accuracy."""

    def __init__(self, folder: SweepFolder, run_id: str) -> None:
        self.folder, self.location = folder, folder.checkpoints(run_id)
        self.newest: Location | None = None
        self.best: Location | None = None

    def restore(self, state: RunState) -> list[str]:
        """Load the newest checkpoint that is whole, if any. Returns what was wrong with others."""
        problems = []
        for _, file in sorted(self._files().items(), reverse=True):
            try:
                Checkpoint.from_bytes(file.read(), str(file)).restore(state)
            except DamagedCheckpointError as error:
                problems.append(str(error))
            else:
                break
        return problems

    def save(self, state: RunState) -> None:
        file = self.location / f"epoch-{len(state.history):04d}.safetensors"
        self.folder.put(file, Checkpoint.of(state).to_bytes())
        self.tidy(state)

    def tidy(self, state: RunState) -> None:
        """Delete all others, with any that claim an epoch which the state hasn't reached."""
        files = self._files()
        reached = sorted(epoch for epoch in files if epoch <= len(state.history))
        kept = reached[-KEEP_NEWEST:]
        self.newest = self.best = None
        if reached:
            best = max(
                reversed(reached), key=lambda e: state.history[e - 1].scores["eval/acc"].value
            )
            self.newest, self.best = files[reached[-1]], files[best]
            kept.append(best)
        for epoch in files.keys() - kept:
            files[epoch].delete()

    def _files(self) -> dict[int, Location]:
        numbers = {
            file.name.removeprefix("epoch-").removesuffix(".safetensors"): file
            for file in self.location.children()
        }
        return {int(number): file for number, file in numbers.items() if number.isdecimal()}
