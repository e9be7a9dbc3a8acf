"""Ray's TorchTrainer, as a private Ray needs it."""

import uuid
from dataclasses import dataclass
from typing import Any

import ray
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch import config as ray_torch
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback


class LocalTrainer(TorchTrainer):
    """Without the process that tidies up after a lost controller: it needs Ray's dashboard."""

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()
        return [each for each in callbacks if not isinstance(each, PlacementGroupCleanerCallback)]


@dataclass
class MeetingInAFile(TorchConfig):
    """Ray's workers would meet at a socket that is open on every interface, with no password."""

    folder: str = ""

    @property
    def backend_cls(self) -> type:
        return _FileBackend


class _FileBackend(ray_torch._TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(ray_torch._set_torch_distributed_env_vars)
        # A restart has the same config, and mustn't find the last meeting's file.
        file, size = f"file://{backend_config.folder}/{uuid.uuid4().hex}", len(worker_group)
        options = {"backend": backend_config.backend, "world_size": size, "init_method": file}
        join, start = ray_torch._setup_torch_process_group, worker_group.execute_single_async
        ray.get([start(rank, join, world_rank=rank, **options) for rank in range(size)])
