"""One run, from its newest checkpoint to its test score, recorded in the store."""

import json
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import count

import torch

from lyot_ray.cache import cached_in
from lyot_ray.checkpoints.resuming import check_resumable
from lyot_ray.checkpoints.retention import RunCheckpoints
from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import InputError, warn
from lyot_ray.model.products import emulates_bf16
from lyot_ray.records import FINISHED, Outcome, Score, Status
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.reading import read_runs
from lyot_ray.store.schema import RunRow
from lyot_ray.training.endings import own_ending, stalled
from lyot_ray.training.guard import change, guard_of
from lyot_ray.training.loop import Trainer
from lyot_ray.training.objective import LOSS
from lyot_ray.training.process import process_prepared
from lyot_ray.training.ranks import Ranks
from lyot_ray.training.recorder import Recorder
from lyot_ray.training.state import RunState

Device = torch.device | str
STEPS_BETWEEN_VOTES = 10
"""Agreeing across ranks costs a host sync, so ranks ask about interruption only this often."""


class Observer:
    """What the caller of `execute` hears, and how it asks for a stop. Every rank has one."""

    def prepare_checkpoints(self) -> None:
        """Rank 0 may add to the run's checkpoints, before the ranks load the newest."""

    def doing(self, activity: str) -> None:
        """Hears how far the run is with whatever takes time and ends no epoch."""

    def started(self, state: RunState) -> None: ...

    def warm_up(self, trainer: Trainer) -> None:
        """An observer may do the warm-up, or load its result. Otherwise the trainer does it."""

    def measure(self, state: RunState) -> dict[str, Score]:
        """The scores of the config's own metrics, on rank 0."""
        return {}

    def epoch_ended(self, state: RunState) -> None: ...

    def tested(self, scores: dict[str, Score]) -> None: ...

    def early_ending(self, state: RunState) -> Outcome | None:
        """This is asked between epochs before any request, so a pause can't put off a stall."""
        return stalled(state.config, state.history)

    def stop_request(self) -> Outcome | None:
        """An urgent request takes effect within a few steps, and any other when the epoch ends."""
        return None


class _InterruptedError(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def execute(
    config: RunConfig,
    folder: SweepFolder,
    row: RunRow,
    observer: Observer,
    device: Device = "cpu",
) -> Outcome:
    """Train to an ending. An exception is recorded as a failure, and then raised."""
    with process_prepared(config), cached_in(folder.cache, folder.bases):
        return _execute(config, folder, row, observer, device)


def _execute(
    config: RunConfig, folder: SweepFolder, row: RunRow, observer: Observer, device: Device
) -> Outcome:
    observer.doing("loading the model: building it")
    ranks, state = Ranks.of_process_group(), RunState.initial(config, device, to_load=True)
    if config.max_epochs and emulates_bf16(
        config.model, state.model.device, is_autocast=config.precision == "bf16"
    ):
        warn(
            "this processor has no bf16 instructions, so a step in bf16 takes about a fifth "
            "longer than in float32, which precision=float32 and model.lora.frozen=float32 choose"
        )
    observer.doing("loading the model: reading its weights")
    if ranks.is_first:
        observer.prepare_checkpoints()
    ranks.wait_for_first()
    if checkpoint := (checkpoints := RunCheckpoints(folder, row.run_id)).load_newest():
        state.restore(checkpoint)
    if ranks.broadcast(len(state.history)) != len(state.history):
        raise RuntimeError("the workers see different checkpoints: they must share --results")
    observer.doing("loading the model: taking a trial step")
    with suppress(Exception):  # a class may need its GPU, and any other error will come again
        row = replace(row, guard=guard_of(config))
    if not checkpoint and not _go_on_partway(state, checkpoints, row.guard):
        state.load_starting_weights(folder)
    stored = next((each for each in read_runs(folder, row.run_id) if each.epochs), None)
    if stored:
        check_resumable(stored, len(state.history))
        if ranks.is_first and (found := change(stored.guard, row.guard)):
            raise InputError(f"this run {found}")
    if len(state.history) > config.max_epochs:  # a lowered budget can't take back what was spent
        spent = {"max_epochs": len(state.history)}
        state.config = config.model_copy(update=spent)
        row = replace(
            row, max_epochs=len(state.history), config=json.dumps(json.loads(row.config) | spent)
        )
    recorder = Recorder(folder, row, state, stored) if ranks.is_first else None
    try:
        with recorder.running() if recorder else nullcontext():
            observer.started(state)
            on_step = _after_each_step(observer, ranks, state, recorder, row.guard)
            trainer = Trainer(state, ranks, on_step, observer.measure)
            outcome = _ending(trainer, observer) if state.history or not config.max_epochs else None
            if checkpoint and not outcome:
                _go_on_partway(state, checkpoints, row.guard)
            return _train(trainer, recorder, observer, outcome)
    except _InterruptedError as stop:
        has_checkpoint = bool(recorder and recorder.checkpoints.newest)
        if stop.outcome.status is not Status.INTERRUPTED and ranks.broadcast(has_checkpoint):
            # It is owed a score, so it goes back to that checkpoint and hears the request there.
            return execute(config, folder, row, observer, device)
        outcome = Outcome(Status.INTERRUPTED, stop.outcome.reason)
        if recorder:
            recorder.writer.end(outcome)
        return outcome
    except (Exception, KeyboardInterrupt) as error:
        if recorder:
            with suppress(OSError):
                recorder.writer.end(ending_of(error))
        raise


def ending_of(error: BaseException) -> Outcome:
    if isinstance(error, KeyboardInterrupt):
        return Outcome(Status.INTERRUPTED, "stopped by Ctrl-C")
    return Outcome(Status.FAILED, f"{type(error).__name__}: {error}")


def _go_on_partway(state: RunState, checkpoints: RunCheckpoints, guard: str | None) -> bool:
    """Returns whether the state now stands within an epoch, as only long epochs are saved."""
    if not state.config.model.has_long_epochs:
        return False
    saved = checkpoints.load_partway(state.history)
    if not saved or not saved.partway or change(saved.partway["guard"], guard):
        return False
    state.restore(saved)
    return True


def _train(
    trainer: Trainer, recorder: Recorder | None, observer: Observer, outcome: Outcome | None
) -> Outcome:
    state, epochs = trainer.state, trainer.epochs()
    if state.config.warmup and not state.history:
        observer.warm_up(trainer)
    while outcome is None:
        next(epochs)
        if recorder:
            recorder.epoch_ended(is_last=own_ending(state.config, state.history) is not None)
        observer.epoch_ended(state)
        outcome = _ending(trainer, observer)
    if recorder and (state.saved_epochs < len(state.history) or not state.history):
        recorder.epoch_ended(is_last=True)
    if outcome.status is Status.INTERRUPTED:
        raise _InterruptedError(outcome)
    if recorder:
        observer.doing("scoring the test tasks")
        tested_epoch = recorder.load_tested_weights()
        test = trainer.test(with_benchmarks=outcome.status in FINISHED)
        recorder.finished(outcome, test, tested_epoch)
        observer.tested(test.scores)
    return outcome


def _ending(trainer: Trainer, observer: Observer) -> Outcome | None:
    state = trainer.state
    if own := own_ending(state.config, state.history):
        return own
    return trainer.ranks.broadcast(observer.early_ending(state) or observer.stop_request())


def _after_each_step(
    observer: Observer, ranks: Ranks, state: RunState, recorder: Recorder | None, guard: str | None
) -> Callable[[str], None]:
    steps = count(1)
    # On a CPU, a step of a long epoch takes far longer than a vote, which waits for no device.
    is_cheap = ranks.size == 1 or (
        state.config.model.has_long_epochs and state.model.device.type == "cpu"
    )

    def check(activity: str) -> None:
        observer.doing(activity)
        if is_cheap or next(steps) % STEPS_BETWEEN_VOTES == 0:
            is_due = bool(recorder and recorder.pace.is_due_within_an_epoch())
            request, is_due = ranks.broadcast((observer.stop_request(), is_due))
            if state.partway and (is_due or (request and request.is_urgent)):
                parts = ranks.means(state.partway.losses)
                within = {"steps": state.partway.steps, "loss": parts.pop(LOSS), "parts": parts}
                if recorder:
                    recorder.save_partway(within | {"guard": guard})
            if request and request.is_urgent:
                raise _InterruptedError(request)

    return check
