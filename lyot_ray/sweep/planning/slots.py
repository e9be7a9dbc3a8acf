"""How many runs train at once, and what each gets of the cores and GPUs."""

import math
import sys
from collections.abc import Iterable, Sequence

from lyot_ray.config.run_config import RunConfig
from lyot_ray.model.config import WIDE_FROM
from lyot_ray.sweep.planning.capacity import Capacity, Resources
from lyot_ray.sweep.planning.memory import local_trials, trials_on_a_head


class Slots:
    """The places in which runs train, each with room for the largest run.

    `configs` has a config for each run that is to train.
    """

    def __init__(self, capacity: Capacity, configs: Sequence[RunConfig], *, is_local: bool) -> None:
        self.capacity, self.is_local, self._runs = capacity, is_local, len(configs)
        kinds = {(c.hardware, c.workers, c.model.n_embd): c for c in configs}
        self._kinds = list(kinds.values())
        self.on_gpu = any("GPU" in capacity.worker_resources(kind) for kind in self._kinds)
        # CUDA doesn't survive a fork, and a GPU run is long enough not to care.
        self.forks_workers = is_local and not self.on_gpu and sys.platform == "linux"
        self._in_memory = trials_on_a_head()
        if is_local:
            self._in_memory = local_trials(configs, forked=self.forks_workers, on_gpu=self.on_gpu)
        self.recount(capacity)

    def expect(self, runs: int) -> None:
        """Count the slots again, for so many runs that are to train next."""
        self._runs = runs
        self.recount(self._now)

    def recount(self, now: Capacity) -> None:
        """Count the slots again, since a cluster's nodes come and go."""
        self._now = now
        least = ((self.capacity.worker_resources(kind), kind.workers) for kind in self._kinds)
        room = max(1, min(now.room_for(*each) for each in least))
        self.is_short_of_memory = self._in_memory < min(room, self._runs)
        self.at_once = min(room, self._in_memory, self._runs)
        self._workers = self.at_once * max(kind.workers for kind in self._kinds)
        self._gpus = 0 if now.may_grow else now.gpus

    def resources(self, config: RunConfig, held: Iterable[Resources] = ()) -> Resources:
        """What each of a run's workers asks for, beside what the runs that are training hold."""
        asked = self.capacity.worker_resources(config)
        if "GPU" in asked:
            alone = sum(each.get("GPU") == 1 for each in held)
            return asked | {"GPU": max(asked["GPU"], self._gpu_share(alone))}
        # A cluster's cores may be serving another sweep.
        if self.is_local and config.hardware.threads is None and config.model.n_embd >= WIDE_FROM:
            return {"CPU": max(self.capacity.nodes[0].cpus // self._workers, 1)}
        return asked

    def _gpu_share(self, runs_alone: int) -> float:
        """Ray packs fractions onto as few GPUs as it can, so runs ask for enough to fill all."""
        if not self._gpus:
            return 0
        to_a_gpu = math.ceil(self._workers / self._gpus)
        places_to_spare = self._gpus * to_a_gpu - self._workers
        return 1 if (runs_alone + 1) * (to_a_gpu - 1) <= places_to_spare else 1 / to_a_gpu
