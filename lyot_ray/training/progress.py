"""How far a run has come, by signals that don't depend on its own gate."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from lyot_ray.curricula.bounds import ANSWER
from lyot_ray.records import EpochRecord

GAIN = 0.04
"""What a record must add. On 1,000 graphs, noise alone seldom adds as much."""

FLOORS = {"eval/coverage": 0.0, "eval/acc": ANSWER.chance}
NEAR_CHANCE = 0.15


@dataclass
class Progress:
    """A run makes news when it sets a record in coverage or accuracy, or enters a new stage.

    Its level is the better of those two scores so far, from 0 at chance to 1 at the ceiling.
    """

    gain: float = GAIN
    step: int = 0
    last_news: int = 0
    has_improved: bool = False
    levels: list[tuple[int, float]] = field(default_factory=lambda: [(0, 0.0)])
    _records: dict[str, float] = field(default_factory=dict)
    _stage: int = -1

    @classmethod
    def of(cls, history: Iterable[EpochRecord], gain: float = GAIN) -> Self:
        progress = cls(gain)
        for record in history:
            values = {name: score.value for name, score in record.scores.items()}
            progress.add(record.step, record.stage, values)
        return progress

    @property
    def level(self) -> float:
        return self.levels[-1][1]

    def step_reaching(self, level: float) -> int | None:
        return next((step for step, reached in self.levels if reached >= level), None)

    def add(self, step: int, stage: int, scores: Mapping[str, float]) -> None:
        if step <= self.step:  # a resumed run repeats the epochs since its checkpoint
            return
        self.step = step
        if stage > self._stage:
            self._stage, self.last_news = stage, step
        for name, floor in FLOORS.items():
            value = max(scores.get(name, floor), floor)
            if value >= self._records.setdefault(name, value) + self.gain:
                self._records[name], self.last_news, self.has_improved = value, step, True
            if (level := (value - floor) / (1 - floor)) > self.level:
                self.levels.append((step, level))
