"""A Ray Train worker: it trains one run, and reports to Tune, W&B and the coordinator."""

import json
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ray
import ray.train.torch

from lyot_ray.config.resolve import recorded_config
from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import InputError
from lyot_ray.records import Outcome, Score, Status
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.cluster.shared_storage import UnsharedFolderError, check_this_node
from lyot_ray.sweep.cluster.shipping import load_shipped_classes, with_shipped_paths
from lyot_ray.sweep.execution.coordinator import is_called_off
from lyot_ray.sweep.execution.job import Job
from lyot_ray.sweep.execution.wandb_logger import WandbLogger
from lyot_ray.sweep.sharing.observer import SharingObserver
from lyot_ray.sweep.sharing.shared_epochs import SharedEpochs
from lyot_ray.sweep.stopping.reports import epoch_report, trend_report
from lyot_ray.training.ranks import Ranks, is_a_lost_peer
from lyot_ray.training.run import ending_of, execute
from lyot_ray.training.state import RunState

POLL_SECONDS, EAGER_POLL_SECONDS = 0.5, 0.2


def work(job: Job) -> None:
    ranks = Ranks.of_process_group()
    try:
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
    config = _config_of(job.row, job)
    wandb_logger = WandbLogger(config, job.folder, job.row, enabled=ranks.is_first)
    shared = _shared_epochs(config, job, ranks)
    with _WorkerObserver(config, job, shared, wandb_logger, ranks.is_first) as observer:
        if ranks.broadcast(observer.wait_for_a_place()):
            return
        row = replace(job.row, wandb_run_id=wandb_logger.open())
        outcome = Outcome(Status.FAILED, "the worker raised an error")
        try:
            outcome = execute(config, job.folder, row, observer, ray.train.torch.get_device())
        finally:
            observer.give_up_place()
            wandb_logger.close(outcome)


def _config_of(row: RunRow, job: Job) -> RunConfig:
    config = recorded_config(with_shipped_paths(row.config, job.shipped_files))
    if config.run_id != row.run_id:
        raise InputError("a file that this run reads has changed since its sweep was planned")
    return config


def _shared_epochs(config: RunConfig, job: Job, ranks: Ranks) -> SharedEpochs | None:
    if job.siblings is None:
        return None
    followers = {}
    for row in job.siblings.followers if ranks.is_first else ():
        with suppress(ValueError):  # it is released, and fails on its own
            followers[row.run_id] = _config_of(row, job)
    return SharedEpochs(config, job.folder, job.row, job.siblings.run_ids, followers)


class _WorkerObserver(SharingObserver):
    """Rank 0 polls the coordinator in a thread, so that no step waits for it."""

    def __init__(
        self,
        config: RunConfig,
        job: Job,
        shared: SharedEpochs | None,
        wandb_logger: WandbLogger,
        listens: bool,
    ) -> None:
        super().__init__(config, job.folder, shared)
        self.job, self.wandb_logger, self.listens = job, wandb_logger, listens
        self.request: Outcome | None = None
        self.has_a_place = self.is_spared = False
        self.stall: Outcome | None = None
        self.warnings: list[str] = []
        self.done = threading.Event()
        self.listener = threading.Thread(target=self._listen, daemon=True)

    def __enter__(self) -> "_WorkerObserver":
        if self.listens:
            self.listener.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.give_up_place()

    def wait_for_a_place(self) -> bool:
        """Returns whether the run was called off first."""
        self._wait_until(lambda: self.has_a_place or is_called_off(self.request))
        return is_called_off(self.request)

    def give_up_place(self) -> None:
        if self.listens and not self.done.is_set():
            self.done.set()
            self.listener.join()
            self.job.coordinator.leave.remote(self.job.row.run_id)

    def started(self, state: RunState, warnings: list[str]) -> None:
        super().started(state, warnings)
        self.warnings, self._trained_for = warnings, state.train_seconds
        inherited = state.history[self.config.forked_at :] if state.inherited_steps else []
        history = [epoch_report(state.config, record, 0.0) for record in inherited]
        self._report(state, history=json.dumps(history))
        self.wandb_logger.catch_up(state.warmup, state.history)

    def epoch_ended(self, state: RunState) -> None:
        super().epoch_ended(state)
        self.wandb_logger.catch_up(state.warmup, state.history)
        seconds, self._trained_for = state.train_seconds - self._trained_for, state.train_seconds
        self._report(
            state,
            **epoch_report(state.config, state.history[-1], state.train_seconds),
            epoch_seconds=seconds,
            trained_steps=state.trained_steps,
            warnings="\n".join(self.warnings + self.wandb_logger.warnings),
        )

    def warn(self, message: str) -> None:
        self.warnings += [message] * (message not in self.warnings)

    def tested(self, scores: dict[str, Score]) -> None:
        self.wandb_logger.summarize(scores)

    def early_ending(self, state: RunState) -> Outcome | None:
        """A flat run waits for the scheduler's word. If its turn ends, it has stalled."""
        if not self.stall:
            return None
        self._wait_until(lambda: self.is_spared or self.request is not None)
        status = self.request and self.request.status
        return self.stall if status in (Status.STALLED, Status.PAUSED) else None

    def stop_request(self) -> Outcome | None:
        """A worker that Train restarted has yet to reach the epoch at which its run stalled."""
        request = self.request
        return None if request and request.status is Status.STALLED else request

    def _report(self, state: RunState, **values: Any) -> None:
        values |= trend_report(state.config, state.history)
        self.stall = Outcome(Status.STALLED, values["stall"]) if values["stall"] else None
        ray.train.report({**values, "step": state.steps, "followers": " ".join(self.followers)})

    def _wait_until(self, is_answered: Callable[[], bool]) -> None:
        while self.listens and not is_answered():
            time.sleep(EAGER_POLL_SECONDS / 4)

    def _listen(self) -> None:
        while not self.done.is_set():
            try:
                answer = ray.get(self.job.coordinator.check_in.remote(self.job.row.run_id))
            except ray.exceptions.RayError:
                answer = False, False, Outcome(Status.INTERRUPTED, "its driver ended")
            self.request = answer[2]  # first, or a run that is called off might take its place
            self.has_a_place, self.is_spared = answer[:2]
            self.done.wait(POLL_SECONDS if self.has_a_place else EAGER_POLL_SECONDS)
