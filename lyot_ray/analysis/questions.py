"""The comparisons that a study commits to before it runs."""

import json
from collections.abc import Sequence
from typing import Literal

from lyot_ray.errors import InputError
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
        raise InputError(
            f"{file} is damaged; running its sweep's command writes it again"
        ) from None
