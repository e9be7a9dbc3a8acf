"""What a model's weights have trained on, in its own run and in all the runs before it."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lyot_ray.config.run_config import RunConfig
from lyot_ray.settings import without_places
from lyot_ray.tasks.from_files import FromFiles

DRAWS = ("task", "data", "seed", "batch_size", "steps_per_epoch", "shuffle_nodes")
"""The settings that decide which examples an epoch has."""
UNKNOWN_RUN: dict[str, Any] = {"task": {}, "epochs": 0}


@dataclass(frozen=True)
class Lineage:
    """Every checkpoint carries it, so it holds when a parent or its files are gone.

    `questions` has the id of each question from a training file. Drawn examples are too many to
    list, so `runs` has the settings and the `epochs` with which they can be drawn again.
    """

    questions: NDArray[np.uint64] = field(default_factory=lambda: np.zeros(0, np.uint64))
    runs: tuple[Mapping[str, Any], ...] = ()

    @classmethod
    def of_settings(cls, runs: Iterable[tuple[Mapping[str, Any] | None, int]]) -> Self:
        """The lineage of weights whose file has none. None stands for a run that can't be found."""
        return cls(runs=tuple(_draws(*each) for each in runs))

    @classmethod
    def from_json(cls, text: str) -> Self:
        content = json.loads(text)
        return cls(np.frombuffer(b64decode(content["questions"]), "<u8"), tuple(content["runs"]))

    def as_json(self) -> str:
        """The form for an export, which others will read, so it names no folder."""
        questions = b64encode(self.questions.astype("<u8").tobytes()).decode()
        return json.dumps({"questions": questions, "runs": without_places(list(self.runs))})

    def including(self, config: RunConfig, epochs: int) -> "Lineage":
        own = _draws(config.settings(), epochs)
        runs = tuple(run for run in self.runs if {**run, "epochs": epochs} != own)
        if not isinstance(config.task, FromFiles) or config.shuffle_nodes:
            return Lineage(self.questions, (*runs, own))
        trained = config.task.split_files(config.vocabulary).trained_questions
        return Lineage(np.union1d(self.questions, trained), runs)


def _draws(settings: Mapping[str, Any] | None, epochs: int) -> dict[str, Any]:
    if settings is None or not settings.keys() >= set(DRAWS):
        return UNKNOWN_RUN
    return {key: settings[key] for key in DRAWS} | {"epochs": epochs}
