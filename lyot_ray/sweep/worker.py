"""A Ray Train worker: the trainer, with reports to Tune, a W&B mirror and an ear on the board."""

import threading
import traceback
from contextlib import suppress
from dataclasses import replace

import ray
import ray.train.torch
import torch

from lyot_ray.records import InputError, Outcome, Score, Status
from lyot_ray.sweep.job import Job
from lyot_ray.sweep.mirror import Mirror
from lyot_ray.sweep.reports import epoch_report
from lyot_ray.sweep.shipping import SHIPPED_SPACE, with_shipped_paths
from lyot_ray.sweep.space import load_space
from lyot_ray.training.config import RunConfig
from lyot_ray.training.run import Observer, ending_of, execute
from lyot_ray.training.state import RunState
from lyot_ray.training.team import Team

POLL_SECONDS = 0.5


def work(job: Job) -> None:
    team = Team.of_process_group()
    try:
        _work(job, team)
    except Exception as error:
        if isinstance(error, torch.distributed.DistError) or "gloo" in str(error).lower():
            raise  # a peer died: Train starts the team again, from the last checkpoint
        # Any other error would only happen again, so the run ends here.
        ray.get(job.board.stop.remote(job.row.run_id, ending_of(error)))
        with suppress(OSError):
            log = job.folder.root / "errors" / f"{job.row.run_id}.txt"
            job.folder.put(log, traceback.format_exc().encode())
        if team.size > 1:
            raise  # peers may be waiting on this rank, and only Train can end them


def _work(job: Job, team: Team) -> None:
    if job.space_file:
        load_space(SHIPPED_SPACE / job.space_file)
    config = RunConfig.model_validate(with_shipped_paths(job.row.config, job.shipped_files))
    if config.run_id != job.row.run_id:
        raise InputError(
            "a file that this run reads, or a value that its classes use, differs on the worker: "
            "make each such value an option of its class"
        )
    mirror = Mirror(config, job.folder, job.row, enabled=team.leads)
    with _Link(job, mirror, listens=team.leads) as link:
        if team.from_leader(link.wait_for_turn()):
            return
        row = replace(job.row, wandb_run_id=mirror.open())
        outcome = Outcome(Status.FAILED, "the worker raised an error")
        try:
            outcome = execute(config, job.folder, row, link, ray.train.torch.get_device())
        finally:
            link.end_turn()
            mirror.close(outcome)


class _Link(Observer):
    """Rank 0 polls the board in a thread, so that no step waits for it."""

    def __init__(self, job: Job, mirror: Mirror, listens: bool) -> None:
        self.job, self.mirror, self.listens = job, mirror, listens
        self.request: Outcome | None = None
        self.warnings: list[str] = []
        self.answered, self.done = threading.Event(), threading.Event()
        self.listener = threading.Thread(target=self._listen, daemon=True)

    def __enter__(self) -> "_Link":
        if self.listens:
            self.listener.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.end_turn()

    def wait_for_turn(self) -> bool:
        """Returns whether the run was called off first."""
        if self.listens:
            self.answered.wait()
        return self.request is not None and self.request.status is not Status.PRUNED

    def end_turn(self) -> None:
        if self.listens and not self.done.is_set():
            self.done.set()
            self.listener.join()
            self.job.board.leave.remote(self.job.row.run_id)

    def started(self, state: RunState, warnings: list[str]) -> None:
        self.warnings = warnings
        self.mirror.catch_up(state.warmup, state.history)

    def epoch_ended(self, state: RunState) -> None:
        self.mirror.catch_up(state.warmup, state.history)
        report = epoch_report(state.config, state.history[-1], state.train_seconds)
        ray.train.report({**report, "warnings": "\n".join(self.warnings + self.mirror.warnings)})

    def tested(self, scores: dict[str, Score]) -> None:
        self.mirror.summarize(scores)

    def stop_request(self) -> Outcome | None:
        return self.request

    def _listen(self) -> None:
        while not self.done.is_set():
            try:
                has_turn, self.request = ray.get(
                    self.job.board.check_in.remote(self.job.row.run_id)
                )
            except ray.exceptions.RayError:
                has_turn, self.request = False, Outcome(Status.INTERRUPTED, "its driver ended")
            if has_turn or self.request:
                self.answered.set()
            self.done.wait(POLL_SECONDS)
