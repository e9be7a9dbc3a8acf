"""What every part of the benchmark is given, and what it gives."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lyot_ray.bench import measure
from lyot_ray.config.profiles import Settings
from lyot_ray.config.resolve import resolve
from lyot_ray.config.run_config import RunConfig
from lyot_ray.limits import usable_cores


@dataclass(frozen=True)
class Figure:
    """`low` and `high` are the range over the rounds. `spread` is half of it, over the value."""

    what: str
    value: float
    unit: str
    spread: float | None = None
    target: str | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, what: str, rounds: measure.Rounds, unit: str, target: str | None = None) -> Self:
        value, low, high = rounds.median, min(rounds.values), max(rounds.values)
        return cls(what, value, unit, (high - low) / 2 / value, target, low, high)


@dataclass(frozen=True)
class Setup:
    """`overrides` apply to every config, on both sides."""

    repeats: int
    device: str
    overrides: Settings
    texts: Path | None = None

    def config(self, profile: str, *layers: Settings) -> RunConfig:
        threads = usable_cores() if profile in ("card", "pretrained") else 1
        return resolve(profile, {"hardware.threads": threads}, *layers, self.overrides)
