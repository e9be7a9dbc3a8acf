"""What is asked of a sweep, and the comparisons that a study commits to before it runs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from lyot_ray.errors import InputError, unknown, warn
from lyot_ray.settings import Config
from lyot_ray.store.folder import SweepFolder

FILE_NAME = "comparisons.json"


class Comparison(Config):
    """Is arm `a` better than arm `b`? `on="steps"` asks which solves the task sooner.

    Both tests are exact two-sided permutation tests of the difference in means across seeds.
    `paired` swaps within each seed; `unpaired` reshuffles all runs, and needs fewer seeds.
    """

    a: str
    b: str
    on: Literal["test_acc", "steps"] = "test_acc"
    test: Literal["paired", "unpaired"] = "unpaired"


@dataclass(frozen=True)
class Question:
    """`at_step` reads validation at equal steps. `versus` replaces the sweep's own comparisons."""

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
    if on not in ("test_acc", "steps"):
        raise unknown("measure", on, ("test_acc", "steps"))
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
        return [Comparison.model_validate(each) for each in json.loads(file.read())]
    except FileNotFoundError:
        return []
    except (ValueError, TypeError):
        warn(f"{file} is damaged; running its sweep's command writes it again")
        return []
