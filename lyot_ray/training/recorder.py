"""Keeps a run's files in the store up to date. Only rank 0 has a recorder."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from lyot_ray import provenance
from lyot_ray.checkpoints.format import Checkpoint
from lyot_ray.checkpoints.pace import CheckpointPace
from lyot_ray.checkpoints.retention import RunCheckpoints, is_milestone
from lyot_ray.errors import warn
from lyot_ray.evaluation.timing import device_name
from lyot_ray.records import FLOPS, EpochRecord, Outcome, Score, best_of_all
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location
from lyot_ray.store.row_writer import RowWriter
from lyot_ray.store.schema import THEN, RunRow
from lyot_ray.training.state import RunState
from lyot_ray.training.testing import TestResult


class Recorder:
    """The row is written last, so whatever it promises is already there."""

    def __init__(
        self, folder: SweepFolder, row: RunRow, state: RunState, stored: RunRow | None = None
    ) -> None:
        """`stored` is the row of the run's epochs so far, if it has any."""
        self.folder, self.state, self.run_id = folder, state, row.run_id
        self.checkpoints = RunCheckpoints(folder, row.run_id)
        self.pace = CheckpointPace(state.config.logging.checkpoint_every)
        before = stored if stored and state.history else row
        libraries = json.loads(before.library_versions or "{}")
        for name, version in json.loads(provenance.library_versions()).items():
            libraries[name] = _with(libraries.get(name), version)
        row = replace(
            row,
            parameters=sum(parameter.numel() for parameter in state.optimizer.parameters),
            guard=before.guard or row.guard,
            code_version=_with(before.code_version, row.code_version or ""),
            library_versions=json.dumps(libraries),
            hardware=_with(before.hardware, _hardware(state)),
        )
        self.writer = RowWriter(folder, row)

    @contextmanager
    def running(self) -> Iterator[None]:
        """First take back what was written after the state's checkpoint."""
        with self.writer.running():
            self.folder.file("predictions", self.run_id).delete()
            self._keep_only_needed()
            self._write_metrics()
            self.writer.update(**self._progress())
            yield

    def epoch_ended(self, *, is_last: bool) -> None:
        config, history = self.state.config, self.state.history
        epoch = len(history)
        is_best = config.tested == "best" and best_of_all(history, config.forked_at) == epoch
        is_kept = is_last or is_best or is_milestone(epoch, config.logging.keep_every)
        if is_kept or self.pace.is_due(epoch):
            with self.pace.saving():
                self.checkpoints.write(self.state.checkpoint())
                self._keep_only_needed()
            self.state.saved_epochs, self.state.checkpoint_seconds = epoch, self.pace.spent
        self._write_metrics()
        self.writer.update(**self._progress())

    def save_partway(self, within: dict[str, Any]) -> None:
        with self.pace.saving():
            checkpoint = replace(self.state.checkpoint(), partway=within)
            checkpoint.write(self.folder, self.checkpoints.partway)

    def load_tested_weights(self) -> int:
        """Gives the state's scored model the weights that `tested` names. Returns their epoch."""
        state, best = self.state, self.checkpoints.best
        tested = len(state.history)
        if state.config.tested == "last":
            return tested
        if best and best != self.checkpoints.newest:
            checkpoint = Checkpoint.read(best)
            state.ema.load_weights(checkpoint.weights)
            tested = len(checkpoint.history)
        if (wanted := best_of_all(state.history, state.config.forked_at)) != tested:
            warn(
                f"the run was best at epoch {wanted}, whose checkpoint is gone, so its test score "
                f"is that of epoch {tested}"
            )
        return tested

    def finished(self, outcome: Outcome, test: TestResult, tested_epoch: int) -> None:
        self.write_scores(test)
        self.writer.end(
            outcome,
            tested_epoch=tested_epoch,
            benchmarks=test.benchmarks_column(),
            **test.columns,
            **self._progress(),
        )

    def write_scores(self, test: TestResult) -> None:
        self.folder.write_predictions(self.run_id, test.predictions)
        self._write_metrics(test.scores)

    def _keep_only_needed(self) -> None:
        self.checkpoints.keep_only_needed(self.state.history, self.state.config.forked_at)

    def _write_metrics(self, test: dict[str, Score] | None = None) -> None:
        records = [EpochRecord(0, 0, 0, self.state.warmup), *self.state.history]
        self.folder.write_metrics(self.run_id, [*records, replace(records[-1], scores=test or {})])

    def _progress(self) -> dict[str, Any]:
        state = self.state
        counts = [record.scores.get(FLOPS) for record in state.history]
        return {
            "epochs": len(state.history),
            "steps": state.steps,
            "trained_steps": state.trained_steps,
            "stage": state.history[-1].stage if state.history else 0,
            "warmup_steps": int(state.warmup["warmup/steps"].value) if state.warmup else 0,
            "eval_acc": state.history[-1].scores["eval/acc"].value if state.history else None,
            "flops": sum(each.value for each in counts if each) if all(counts) else None,
            "train_seconds": state.train_seconds,
            "checkpoint": _path(self.checkpoints.newest),
            "best_checkpoint": _path(self.checkpoints.best),
        }


def _with(earlier: str | None, now: str) -> str:
    """The list of all that have trained a run, with one more. Each stands once."""
    return THEN.join(dict.fromkeys([*(earlier.split(THEN) if earlier else ()), now]))


def _path(location: Location | None) -> str | None:
    return str(location) if location else None


def _hardware(state: RunState) -> str:
    name = device_name(state.model.device)
    return f"{name}; workers {state.config.workers}, threads {torch.get_num_threads()}"
