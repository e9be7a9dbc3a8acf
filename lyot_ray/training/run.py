"""One run, from its newest checkpoint to its test score, recorded in the store."""

import json
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import count

import torch

from lyot_ray.records import Outcome, Score, Status
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.reading import read_runs
from lyot_ray.store.schema import RunRow
from lyot_ray.training.checkpoints import Checkpoint
from lyot_ray.training.config import RunConfig
from lyot_ray.training.endings import own_ending
from lyot_ray.training.loop import Trainer
from lyot_ray.training.process import prepare_process
from lyot_ray.training.recorder import Recorder
from lyot_ray.training.resuming import check_resumable
from lyot_ray.training.shelf import Shelf
from lyot_ray.training.state import RunState
from lyot_ray.training.team import Team

STEPS_BETWEEN_VOTES = 10
"""Agreeing across ranks costs a host sync, so a team asks about interruption only this often."""


class Observer:
    """What the caller of `execute` hears, and how it asks for a stop. Every rank has one."""

    def started(self, state: RunState, warnings: list[str]) -> None: ...

    def epoch_ended(self, state: RunState) -> None: ...

    def tested(self, scores: dict[str, Score]) -> None: ...

    def stop_request(self) -> Outcome | None:
        """An interruption takes effect within a few steps, any other stop when the epoch ends."""
        return None


class _InterruptedError(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def execute(
    config: RunConfig,
    folder: SweepFolder,
    row: RunRow,
    observer: Observer,
    device: torch.device | str = "cpu",
) -> Outcome:
    """Train to an ending. An exception is recorded as a failure, and then raised."""
    prepare_process(config)
    team, state = Team.of_process_group(), RunState.initial(config, device)
    warnings = Shelf(folder, config.run_id).restore(state)
    if team.from_leader(len(state.history)) != len(state.history):
        raise RuntimeError("the workers see different checkpoints: they must share --results")
    for stored in read_runs(folder, config.run_id):
        check_resumable(stored, len(state.history))
    if len(state.history) > config.max_epochs:  # a lowered budget can't take back what was spent
        state.config = config.model_copy(update={"max_epochs": len(state.history)})
        row = replace(
            row, max_epochs=len(state.history), config=json.dumps(state.config.settings())
        )
    recorder = Recorder(folder, row, state) if team.leads else None
    try:
        with recorder.running() if recorder else nullcontext():
            observer.started(state, warnings)
            return _train(
                Trainer(state, team, _interrupter(observer, team)), folder, recorder, observer
            )
    except _InterruptedError as stop:
        if recorder:
            recorder.ended_early(stop.outcome)
        return stop.outcome
    except (Exception, KeyboardInterrupt) as error:
        if recorder:
            with suppress(OSError):
                recorder.ended_early(ending_of(error))
        raise


def ending_of(error: BaseException) -> Outcome:
    if isinstance(error, KeyboardInterrupt):
        return Outcome(Status.INTERRUPTED, "stopped by Ctrl-C")
    return Outcome(Status.FAILED, f"{type(error).__name__}: {error}")


def _train(
    trainer: Trainer, folder: SweepFolder, recorder: Recorder | None, observer: Observer
) -> Outcome:
    state, epochs = trainer.state, trainer.epochs()
    outcome = own_ending(state.config, state.history)
    if state.config.warmup and not state.history:
        _warm_up_once_a_seed(trainer, folder)
    while outcome is None:
        next(epochs)
        requested = trainer.team.from_leader(observer.stop_request())
        outcome = own_ending(state.config, state.history) or requested
        if recorder:
            recorder.epoch_ended(is_last=outcome is not None)
        observer.epoch_ended(state)
    if outcome.status is Status.INTERRUPTED:
        raise _InterruptedError(outcome)
    if recorder:
        test = trainer.test()
        recorder.finished(outcome, test)
        observer.tested(test.scores)
    return outcome


def _warm_up_once_a_seed(trainer: Trainer, folder: SweepFolder) -> None:
    """Arms share their warm-up, so the first to finish it leaves the weights for the others."""
    state, team = trainer.state, trainer.team
    file = folder.staging / f"warmup-{state.config.warmup_id}.safetensors"
    if team.from_leader(file.exists()):
        shared = Checkpoint.from_bytes(file.read(), str(file))
        state.restore(replace(shared, train_seconds=0.0))
    else:
        trainer.warm_up()
        if team.leads:
            folder.put(file, state.checkpoint().to_bytes())


def _interrupter(observer: Observer, team: Team) -> Callable[[], None]:
    steps = count(1)

    def check() -> None:
        if team.size == 1 or next(steps) % STEPS_BETWEEN_VOTES == 0:
            request = team.from_leader(observer.stop_request())
            if request and request.status is Status.INTERRUPTED:
                raise _InterruptedError(request)

    return check
