"""A Tune trial: it starts one run's TorchTrainer and waits. It never loads transformers."""

import uuid
from dataclasses import dataclass
from typing import Any

import ray
from ray import train
from ray.train.torch import TorchTrainer
from ray.tune.integration.ray_train import TuneReportCallback

from lyot_ray.sweep.execution.job import Job

WORKER_RESTARTS = 10


@dataclass(frozen=True)
class _Attempt:
    error: str | None = None
    unplaced: bool = False


def run_trial(config: dict[str, Any]) -> dict[str, Any]:
    job = Job.unpacked(config["job"])
    run_id, attempt = job.row.run_id, _Attempt()
    try:
        while not ray.get(job.coordinator.stop_request.remote(run_id)):
            attempt = _fit(job)
            # While other runs hold workers, this one is queueing, not waiting on the autoscaler.
            if not (attempt.unplaced and ray.get(job.coordinator.placed.remote())):
                break
    finally:
        job.coordinator.leave.remote(run_id)
    return {"failure": attempt.error}


def _fit(job: Job) -> _Attempt:
    trainer = TorchTrainer(
        _work,
        train_loop_config={"job": job},
        scaling_config=train.ScalingConfig(
            num_workers=job.workers,
            use_gpu="GPU" in job.resources,
            resources_per_worker=job.resources,
        ),
        run_config=train.RunConfig(
            # A fresh name keeps Train from resuming on its own: the store is the only record.
            name=f"{job.row.run_id}-{uuid.uuid4().hex[:8]}",
            storage_path=job.scratch.path,
            storage_filesystem=job.scratch.filesystem,
            callbacks=[TuneReportCallback()],
            failure_config=train.FailureConfig(WORKER_RESTARTS, controller_failure_limit=0),
        ),
    )
    try:
        trainer.fit()
    except train.TrainingFailedError as error:
        cause = getattr(error, "controller_failure", None)
        if type(cause).__name__ == "WorkerGroupStartupTimeoutError":
            return _Attempt(f"no node had room for its workers within {job.wait_seconds:g} s", True)
        return _Attempt(str(cause or error).strip().splitlines()[-1])
    return _Attempt()


def _work(config: dict[str, Job]) -> None:
    from lyot_ray.sweep.execution.worker import work

    work(config["job"])
