"""Metrics: what a user measures on the model as it trains."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING

from lyot_ray.settings import Variant

if TYPE_CHECKING:
    from lyot_ray.probes.model import Model


class Metric(Variant):
    """Something to measure after each epoch. Subclass it, set `name`, and write `__call__`.

    Annotated attributes are options. It changes neither the training nor the run's id.
    """

    @abstractmethod
    def __call__(self, model: Model) -> float | Mapping[str, float]:
        """A number, stored as `custom/NAME`, or several, stored as `custom/NAME/KEY`.

        `model` is a copy of the scored weights, as `load_model` would give it. Its `tasks` and its
        `evaluate` use the validation graphs.
        """
