"""What a machine or a cluster can run at once, counting nodes that an autoscaler could add."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from lyot_ray.config.profiles import GPU_PROFILE
from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import InputError
from lyot_ray.limits import usable_cores

TRIAL_BYTES = 3 << 29
"""The memory of one trial's processes, with a narrow model."""


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float


@dataclass(frozen=True)
class Capacity:
    nodes: Sequence[Node]
    owner: str = "this machine"

    @classmethod
    def of_this_machine(cls) -> Self:
        import torch

        return cls([Node(usable_cores(), torch.cuda.device_count())])

    @property
    def gpus(self) -> int:
        return int(sum(node.gpus for node in self.nodes))

    def worker_resources(self, config: RunConfig) -> dict[str, float]:
        """What one worker asks Ray for."""
        hardware = config.hardware
        by_choice = hardware.device == "auto" and config.profile == GPU_PROFILE and self.gpus > 0
        on_gpu = hardware.device == "cuda" or by_choice
        return {"CPU": hardware.threads, **({"GPU": hardware.gpu_share} if on_gpu else {})}

    def runs_at_once(self, config: RunConfig) -> int:
        """At least 1: a run that could never be placed is refused."""
        asked = self.worker_resources(config)
        places = sum(
            min(
                int(node.cpus // asked["CPU"]),
                int(node.gpus) * int(1 / asked["GPU"] + 1e-9) if "GPU" in asked else 1 << 30,
            )
            for node in self.nodes
        )
        if "GPU" in asked and asked["GPU"] < 1 < config.workers:
            raise InputError("workers of one run can't share a GPU: set hardware.gpu_share=1")
        if places < config.workers:
            raise InputError(
                f"workers={config.workers}, each with {describe(asked)}, is more than "
                f"{self.owner} can place: it has room for {places}"
            )
        return places // config.workers


def describe(resources: dict[str, float]) -> str:
    return " and ".join(f"{amount:g} {name}" for name, amount in resources.items())


def trials_in_memory() -> int:
    """How many trials this machine's memory holds. On a cluster, the head hosts part of each."""
    return max(1, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // TRIAL_BYTES - 1)
