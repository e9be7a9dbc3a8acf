"""What a machine or a cluster can run at once, counting nodes that an autoscaler could add."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Self

from lyot_ray.config.profiles import GPU_PROFILE
from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import InputError
from lyot_ray.limits import usable_cores, usable_memory
from lyot_ray.sweep.planning.memory import check_memory
from lyot_ray.training.gpu_check import gpu_problem, gpu_remedy

Resources = dict[str, float]
"""What a worker asks Ray for: `CPU`, and perhaps `GPU`."""


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float
    memory: float = field(default=math.inf, compare=False)

    @classmethod
    def of(cls, resources: Mapping[str, float]) -> Self:
        return cls(
            resources.get("CPU", 0), resources.get("GPU", 0), resources.get("memory", math.inf)
        )


@dataclass(frozen=True)
class Capacity:
    nodes: Sequence[Node]
    owner: str = "this machine"
    may_grow: bool = False
    """Whether nodes may come whose number and size we can't know."""
    gpu_problem: Callable[[], str | None] = lambda: None
    """Why a GPU can't be used. This tries a step, so only what would use a GPU calls it."""
    gpu_memory: Callable[[], float] = lambda: math.inf
    """A cluster doesn't say."""

    @classmethod
    def of_this_machine(cls) -> Self:
        import torch

        def gpu_memory() -> float:
            return float(torch.cuda.get_device_properties(0).total_memory)

        if (node := Node(usable_cores(), torch.cuda.device_count(), usable_memory())).gpus:
            return cls([node], gpu_problem=cache(gpu_problem), gpu_memory=gpu_memory)
        return cls([node])

    @property
    def gpus(self) -> int:
        return int(sum(node.gpus for node in self.nodes))

    def worker_resources(self, config: RunConfig) -> Resources:
        """The least that one worker needs."""
        hardware, may_have_gpus = config.hardware, self.gpus > 0 or self.may_grow
        is_large = config.profile == GPU_PROFILE or config.model.is_large
        by_choice = hardware.device == "auto" and is_large and may_have_gpus
        on_gpu = hardware.device == "cuda" or by_choice
        if on_gpu and (problem := self.gpu_problem()):
            raise InputError(
                f"torch can't use the GPU of {self.owner} ({problem}). To train without it, use "
                f"--profile scratch or --set hardware.device=cpu. {gpu_remedy(problem)}"
            )
        return {"CPU": hardware.threads or 1, **({"GPU": hardware.gpu_share} if on_gpu else {})}

    def runs_at_once(self, config: RunConfig) -> int:
        """How many such runs fit at once. A run that could never be placed is refused."""
        asked = self.worker_resources(config)
        if "GPU" in asked and asked["GPU"] < 1 < config.workers:
            raise InputError("workers of one run can't share a GPU: set hardware.gpu_share=1")
        if config.model.is_large and not self.may_grow:
            host = max(node.memory for node in self.nodes)
            check_memory(config, host, self.gpu_memory() if "GPU" in asked else None)
        if not (runs := self.room_for(asked, config.workers)):
            raise InputError(
                f"workers={config.workers}, each with {describe(asked)}, is more than "
                f"{self.owner} can place: it has room for {self.room_for(asked, 1)}"
            )
        return runs

    def room_for(self, asked: Resources, workers: int) -> int:
        """How many runs to start, of so many workers that each ask for this."""
        places = sum(
            min(
                int(node.cpus // asked["CPU"]),
                int(node.gpus) * int(1 / asked["GPU"] + 1e-9) if "GPU" in asked else 1 << 30,
            )
            for node in self.nodes
        )
        runs = places // workers
        return max(1, 2 * runs) if self.may_grow else runs  # waiting runs are what makes it grow


def describe(resources: Resources) -> str:
    return " and ".join(f"{amount:g} {name}" for name, amount in resources.items())
