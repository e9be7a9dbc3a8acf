"""What is asked of a sweep, and the comparisons that a study commits to before it runs."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

from pydantic import Field, field_validator

from lyot_ray.errors import InputError, warn
from lyot_ray.settings import Config
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.queue import planned_runs
from lyot_ray.store.upgrade import upgraded_comparison

FILE_NAME = "comparisons.json"
MOST_SEEDS = 500
MEASURES = ("test_acc", "steps")
"""What a comparison can be on, besides a benchmark."""


class Comparison(Config):
    """Is arm `a` better than arm `b`? `on="steps"` asks which solves the task sooner.

    `on` may also be a benchmark's name.

    Both tests are two-sided permutation tests of the difference in means across seeds. `paired`
    swaps within each seed; `unpaired` reshuffles all runs, and needs fewer seeds. The verdict holds
    however often you add seeds and look again. `seeds=N` is one test, on the first N.
    """

    a: str
    b: str
    on: str = Field("test_acc", min_length=1)
    test: Literal["paired", "unpaired"] = "unpaired"
    seeds: int | None = Field(None, ge=1, le=MOST_SEEDS)

    @field_validator("on")
    @classmethod
    def _benchmark_of_a_metric(cls, on: str) -> str:
        return metric[1] if (metric := re.fullmatch("test/(.+)/acc", on)) else on

    @property
    def benchmark(self) -> str | None:
        return None if self.on in MEASURES else self.on

    @property
    def is_paired(self) -> bool:
        return self.test == "paired"


@dataclass(frozen=True)
class Question:
    """What is asked of a sweep.

    `at_step` reads validation at equal steps. `versus` replaces the sweep's own comparisons.
    """

    at_step: int | None = None
    by: Sequence[str] = ()
    versus: Sequence[Comparison] = ()
    arms: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.at_step is not None and self.at_step < 1:
            raise InputError(f"a step is 1 or more, not {self.at_step}")


def first_against_the_rest(arms: Sequence[str], on: str, paired: bool) -> list[Comparison]:
    first, *others = list(dict.fromkeys(arms)) or [""]
    if arms and not others:
        raise InputError("--versus needs two different arms: --versus A --versus B")
    if not arms and (paired or on != "test_acc"):
        raise InputError("--on and --paired go with --versus")
    test = "paired" if paired else "unpaired"
    return [Comparison.model_validate({"a": first, "b": b, "on": on, "test": test}) for b in others]


def save_comparisons(folder: SweepFolder, comparisons: Sequence[Comparison]) -> None:
    text = json.dumps([comparison.settings() for comparison in comparisons], indent=2)
    folder.put(folder.root / FILE_NAME, f"{text}\n".encode())


def load_comparisons(folder: SweepFolder) -> list[Comparison]:
    file = folder.root / FILE_NAME
    try:
        runs = cache(partial(planned_runs, folder))
        return [Comparison(**upgraded_comparison(each, runs)) for each in json.loads(file.read())]
    except FileNotFoundError:
        return []
    except (ValueError, TypeError, KeyError):
        warn(f"{file} is damaged; running its sweep's command writes it again")
        return []
