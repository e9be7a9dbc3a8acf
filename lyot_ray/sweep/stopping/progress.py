"""How far a run has come, by what its curriculum teaches and not by its own gate."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count, takewhile
from statistics import fmean
from typing import Self

from lyot_ray.config.run_config import GAIN
from lyot_ray.curricula.bounds import ANSWER
from lyot_ray.records import EpochRecord, Score

FLOORS = {"progress/taught": 0.0, "eval/acc": ANSWER.chance}
"""The scores that set a run's level, with what chance gives each."""

NEAR_CHANCE = 0.15
MOST_UNANSWERED = 0.25
"""A run can stay long at the last stage before it names a candidate, and then climb at once."""


def signals(record: EpochRecord) -> dict[str, float]:
    """An epoch's values, with its stages' scores summed up from 0 at chance to 1."""
    scores = record.scores
    values = {name: score.value for name, score in scores.items()}
    stages = list(takewhile(lambda stage: f"stage{stage}/acc" in scores, count()))
    taught = [_taught(scores, stage) for stage in stages] or [values.get("eval/coverage", 0.0)]
    in_ring = [_above_chance(scores[f"stage{stage}/set_acc"]) for stage in stages] or [0.0]
    return values | {
        "progress/taught": fmean(taught),
        "progress/best_stage": max(taught),
        "progress/in_ring": fmean(in_ring),
    }


def _taught(scores: Mapping[str, Score], stage: int) -> float:
    """Coverage where the stage teaches a whole ring of several nodes, and otherwise accuracy."""
    accuracy, coverage = scores[f"stage{stage}/acc"], scores[f"stage{stage}/coverage"]
    teaches_ring = coverage.ceiling == 1 and accuracy.ceiling != 1
    return _above_chance(coverage if teaches_ring else accuracy)


def _above_chance(score: Score) -> float:
    chance, ceiling = score.chance or 0.0, score.ceiling or 1.0
    return max(score.value - chance, 0) / (ceiling - chance) if ceiling > chance else 0.0


@dataclass
class Progress:
    """A run improves when one of its scores sets a record, or when it enters a new stage.

    It improves too when it finishes its curriculum: it has come to the last stage, and answers.

    Its level is the best score in `FLOORS` so far, from 0 at chance to 1 at the ceiling.
    """

    gain: float = GAIN
    step: int = 0
    last_improvement: int = 0
    quiet_epochs: int = 0
    has_set_a_record: bool = False
    has_left_chance: bool = False
    has_finished_curriculum: bool = False
    levels: list[tuple[int, float]] = field(default_factory=lambda: [(0, 0.0)])
    _records: dict[str, float] = field(default_factory=dict)
    _stage: int = -1
    _awaits_answers: bool = False

    @classmethod
    def of(cls, history: Iterable[EpochRecord]) -> Self:
        progress = cls()
        for record in history:
            progress.add(record.step, record.stage, signals(record))
        return progress

    @property
    def level(self) -> float:
        return self.levels[-1][1]

    def step_reaching(self, level: float) -> int | None:
        return next((step for step, reached in self.levels if reached >= level), None)

    def add(self, step: int, stage: int, values: Mapping[str, float]) -> None:
        """`values` are an epoch's `signals`."""
        if step <= self.step:  # a resumed run repeats the epochs since its checkpoint
            return
        if stage > self._stage:
            self._awaits_answers = self.step > 0 and f"stage{stage}/acc" not in values
            self._stage, self.last_improvement = stage, step
        if self._awaits_answers and values.get("eval/no_candidate", 0) <= MOST_UNANSWERED:
            self._awaits_answers, self.has_finished_curriculum = False, True
            self.last_improvement = step
        self.step = step
        # Naming any ring member counts as improving, since that is all that some losses teach.
        for name, floor in {**FLOORS, "progress/in_ring": 0.0}.items():
            value = max(values.get(name, floor), floor)
            if value >= self._records.setdefault(name, value) + self.gain:
                self._records[name], self.last_improvement = value, step
                self.has_set_a_record = True
            if name in FLOORS and (level := (value - floor) / (1 - floor)) > self.level:
                self.levels.append((step, level))
        self.has_left_chance |= max(self.level, values.get("progress/best_stage", 0)) > NEAR_CHANCE
        self.quiet_epochs = 0 if self.last_improvement == step else self.quiet_epochs + 1
