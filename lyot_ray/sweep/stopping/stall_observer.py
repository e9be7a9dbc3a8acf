"""Applies a config's `stall` rule to its run as it trains."""

from lyot_ray.records import Outcome
from lyot_ray.sweep.stopping.stalling import stalled
from lyot_ray.training.run import Observer
from lyot_ray.training.state import RunState


class StallObserver(Observer):
    def early_ending(self, state: RunState) -> Outcome | None:
        return stalled(state.config, state.history)
