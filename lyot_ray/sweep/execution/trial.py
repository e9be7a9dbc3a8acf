"""A Tune trial: it starts one run's TorchTrainer and waits. It never loads transformers."""

import uuid
from typing import Any

import ray
from ray import train
from ray.train.torch import TorchTrainer
from ray.tune.integration.ray_train import TuneReportCallback

from lyot_ray.sweep.execution.cluster.waiting import WHERE_TO_LOOK
from lyot_ray.sweep.execution.coordinator import is_called_off
from lyot_ray.sweep.execution.job import Job
from lyot_ray.sweep.execution.local.trainer import LocalTrainer, MeetingInAFile, ReportToTune

WORKER_RESTARTS = 10
START_RETRIES = 3


def run_trial(config: dict[str, Any]) -> dict[str, Any]:
    job, failed_starts = Job.unpacked(config["job"]), 0
    has_ended, coordinator = False, job.coordinator
    while not is_called_off(request := ray.get(coordinator.request.remote(job.row.run_id))):
        if has_ended:
            return {"failure": None}
        has_ended = (error := _fit(job)) is None
        cause = getattr(error, "controller_failure", None)
        if type(cause).__name__ == "WorkerGroupStartupTimeoutError":
            # While other runs get workers, this one is queueing, and not short of a node.
            if not ray.get(coordinator.had_a_worker_within.remote(job.wait_seconds)):
                failure = f"no node came within --wait {job.wait_seconds:g}; {WHERE_TO_LOOK}"
                return {"failure": failure, "unplaced": True}
        # Train has one limit for slow starts and failed ones, so we count the failed here.
        elif error and (cause is None or (failed_starts := failed_starts + 1) > START_RETRIES):
            return {"failure": str(cause or error).strip().splitlines()[-1]}
    return {"failure": request.reason}


def _fit(job: Job) -> Exception | None:
    trainer = (TorchTrainer if job.on_cluster else LocalTrainer)(
        _work,
        train_loop_config={"job": job},
        torch_config=None if job.on_cluster else MeetingInAFile(folder=job.scratch),
        scaling_config=train.ScalingConfig(
            num_workers=job.workers,
            use_gpu="GPU" in job.resources,
            resources_per_worker=job.resources,
        ),
        run_config=train.RunConfig(
            # A fresh name keeps Train from resuming on its own: the store is the only record.
            name=f"{job.row.run_id}-{uuid.uuid4().hex[:8]}",
            storage_path=job.scratch,
            callbacks=[TuneReportCallback() if job.on_cluster else ReportToTune()],
            failure_config=train.FailureConfig(WORKER_RESTARTS, controller_failure_limit=0),
        ),
    )
    try:
        trainer.fit()
    except train.TrainingFailedError as error:
        return error
    return None


def _work(config: dict[str, Job]) -> None:
    from lyot_ray.sweep.execution.worker import work

    work(config["job"])
