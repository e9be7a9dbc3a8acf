"""Losses that use many kinds of constants and helpers."""

import logging
import math
import threading
from dataclasses import dataclass
from enum import Enum
from functools import cache, partial
from math import pi
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
import users_helpers
from users_helpers import FLOOR, picked

from lyot_ray import Loss, SearchSpace

SCALE = 2
LOW, HIGH = 0.1, SCALE * math.pi
TABLE = {"weights": [1.0 / stage for stage in range(1, 7)], "names": {"a", "b"}}
ARRAY, TENSOR = np.linspace(0, 1, 6), torch.ones(6) * SCALE
LOG, LOCK, MARK = logging.getLogger(__name__), threading.Lock(), Path(__file__).parent / "mark"
SEEN = {}


@cache
def ramp(stages, top=HIGH):
    return [top * stage / stages for stage in range(stages)]


RAMP, short_ramp = ramp(6), partial(ramp, 3)
double = lambda value: 2 * value  # noqa: E731


@dataclass
class Bounds:
    low: float = LOW

    def clip(self, value):
        return value.clamp(min=self.low)


class Side(Enum):
    LEFT = 1


class Constants(Loss):
    name = "constants"
    power: ClassVar[float] = 1.5

    def __call__(self, log_probs, label, valid):
        weight = SCALE * LOW * pi * TABLE["weights"][0] * ARRAY[1] * TENSOR[0] * RAMP[1]
        return -weight * self.power * log_probs.amax(-1)


class Helpers(Loss):
    name = "helpers"

    @staticmethod
    def weight(stages=6):
        return ramp(stages)[1] + short_ramp()[1] + users_helpers.HALF + FLOOR + Side.LEFT.value

    def __call__(self, log_probs, label, valid):
        return Bounds().clip(double(-self.weight() * picked(log_probs, label)))


class Child(Helpers):
    name = "child"

    def __call__(self, log_probs, label, valid):
        with LOCK:
            LOG.debug(MARK)
            SEEN[len(label)] = True
        return super().__call__(log_probs, label, valid)


space = SearchSpace(arms={"constants": {"loss": Constants()}, "child": {"loss": Child()}})
