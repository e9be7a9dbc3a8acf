"""Ray's TorchTrainer, as a private Ray needs it."""

import asyncio
import uuid
from dataclasses import dataclass
from typing import Any

import ray
from ray import train, tune
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch import config as ray_torch
from ray.train.v2._internal.callbacks import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.callback import WorkerGroupCallback
from ray.train.v2._internal.execution.controller import TrainController


class LocalTrainer(TorchTrainer):
    """A trainer whose controller runs in the trial's own process, with no unused helpers.

    Each would be a new process for every turn, on the cores that should be training.
    """

    def _create_default_callbacks(self) -> list[Any]:
        unused = DatasetsCallback | PlacementGroupCleanerCallback
        callbacks = super()._create_default_callbacks()
        return [*(each for each in callbacks if not isinstance(each, unused)), _NoDatasets()]

    def _initialize_and_run_controller(self, **options: Any) -> Any:
        async def run() -> Any:
            await (controller := TrainController(**options)).run()
            return controller.get_result()

        return asyncio.run(run())


class _NoDatasets(WorkerGroupCallback):
    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[Any]]:
        return {"dataset_shard_provider": [None] * len(workers)}


class ReportToTune(train.UserCallback):
    """A callback that reports to Tune, for a controller that runs within its trial."""

    def after_report(
        self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any
    ) -> None:
        tune.report(metrics[0])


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
