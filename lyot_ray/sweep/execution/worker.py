"""A Ray Train worker: it trains one run, and reports to Tune, W&B and the coordinator."""

import json
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import ray
import ray.train.torch

from lyot_ray.cache import cached_in
from lyot_ray.config.resolve import recorded_config
from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import InputError, warnings_to
from lyot_ray.records import EpochRecord, Outcome, Score, Status
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.execution.cluster.shared_storage import UnsharedFolderError, check_this_node
from lyot_ray.sweep.execution.coordinator import is_called_off
from lyot_ray.sweep.execution.job import Job
from lyot_ray.sweep.execution.shipping import load_shipped_classes, with_shipped_paths
from lyot_ray.sweep.execution.wandb_logger import WandbLogger
from lyot_ray.sweep.rules.observer import RunObserver
from lyot_ray.sweep.rules.reports import REPORT, Report, epoch_result
from lyot_ray.sweep.rules.shared_epochs import SharedEpochs
from lyot_ray.training.loop import Trainer
from lyot_ray.training.ranks import Ranks, is_a_lost_peer
from lyot_ray.training.run import ending_of, execute
from lyot_ray.training.state import RunState
from lyot_ray.watching.progress import Standing

POLL_SECONDS = 0.5


def work(job: Job) -> None:
    ranks = Ranks.of_process_group()
    try:
        with cached_in(job.folder.cache, job.folder.bases):
            _work(job, ranks)
    except Exception as error:
        if is_a_lost_peer(error):
            raise  # Train starts all ranks again, from the last checkpoint
        # Any other error would only happen again, so the run ends here.
        ray.get(job.coordinator.stop.remote(job.row.run_id, ending_of(error)))
        if not isinstance(error, UnsharedFolderError):
            with suppress(OSError):
                log = traceback.format_exc().encode()
                job.folder.put(job.folder.error_log(job.row.run_id), log)
        if ranks.size > 1:
            raise  # peers may be waiting on this rank, and only Train can end them


def _work(job: Job, ranks: Ranks) -> None:
    check_this_node(job.folder, job.marker)
    load_shipped_classes()
    config = _config_of(job.row, job).with_threads(int(job.resources["CPU"]))
    observer = _WorkerObserver(config, job, _shared_epochs(config, job, ranks), ranks.is_first)
    with warnings_to(observer.warnings.append), observer:
        if ranks.broadcast(is_called_off(observer.request)):
            return
        row = replace(job.row, wandb_run_id=observer.wandb.open())
        outcome = Outcome(Status.FAILED, "the worker raised an error")
        try:
            outcome = execute(config, job.folder, row, observer, ray.train.torch.get_device())
        finally:
            observer.wandb.close(outcome)


def _config_of(row: RunRow, job: Job) -> RunConfig:
    config = recorded_config(with_shipped_paths(row.config, job.shipped_files))
    if config.identity() != config.identity(json.loads(row.config)):
        raise InputError("a file that this run reads has changed since its sweep was planned")
    return config


def _shared_epochs(config: RunConfig, job: Job, ranks: Ranks) -> SharedEpochs | None:
    if job.siblings is None:
        return None
    followers = {}
    if ranks.is_first:
        for row in job.followers:
            with suppress(ValueError):  # it is released, and fails on its own
                followers[row.run_id] = _config_of(row, job)
    return SharedEpochs(config, job.folder, job.row, job.siblings, followers)


class _WorkerObserver(RunObserver):
    """Rank 0 polls the coordinator in a thread, so that no step waits for it."""

    def __init__(
        self, config: RunConfig, job: Job, shared: SharedEpochs | None, is_first: bool
    ) -> None:
        super().__init__(config, job.folder, job.row.run_id, shared)
        self.job, self.listens = job, is_first
        self.wandb = WandbLogger(config, job.folder, job.row, enabled=is_first)
        self.request: Outcome | None = None
        self.warnings: list[str] = []
        self._activity, self._done = "starting", threading.Event()

    def __enter__(self) -> None:
        if self.listens:
            self._check_in()
            threading.Thread(target=self._listen, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self._done.set()

    def doing(self, activity: str) -> None:
        self._activity = activity

    def started(self, state: RunState) -> None:
        super().started(state)
        self._state, self._trained_for = state, state.train_seconds
        inherited = state.history[self.config.forked_at :] if state.inherited_steps else []
        self._report(state, inherited, 0.0)

    def warm_up(self, trainer: Trainer) -> None:
        super().warm_up(trainer)
        trainer.warm_up()
        self._trained_for = trainer.state.train_seconds

    def epoch_ended(self, state: RunState) -> None:
        super().epoch_ended(state)
        seconds, self._trained_for = state.train_seconds - self._trained_for, state.train_seconds
        self._report(state, state.history[-1:], seconds)

    def tested(self, scores: dict[str, Score]) -> None:
        self.wandb.catch_up(self._state.warmup, self._state.history)
        self.wandb.summarize(scores)

    def stop_request(self) -> Outcome | None:
        return self.request

    def _report(self, state: RunState, new: Sequence[EpochRecord], seconds: float) -> None:
        # W&B can't take a value back, and a GPU wouldn't repeat the epochs after a checkpoint.
        self.wandb.catch_up(state.warmup, state.history[: state.saved_epochs])
        self._activity, config = "", state.config
        report = Report(
            epochs=len(state.history),
            steps=state.steps,
            epoch_seconds=seconds,
            to_judge=[epoch_result(each, config.max_epochs, state.train_seconds) for each in new],
            followers=self.followers,
            standing=Standing.of(config, state.history) if state.history else None,
            warnings=list(self.warnings),
        )
        ray.train.report({REPORT: report})

    def _listen(self) -> None:
        while not self._done.wait(POLL_SECONDS):
            self._check_in()

    def _check_in(self) -> None:
        try:
            self.request = ray.get(
                self.job.coordinator.check_in.remote(self.run_id, self._activity)
            )
        except ray.exceptions.RayError:
            self.request = Outcome(Status.INTERRUPTED, "its driver ended")
