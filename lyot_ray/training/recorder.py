"""Keeps a run's files in the store up to date. Only rank 0 has a recorder."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch

from lyot_ray import provenance
from lyot_ray.curricula.batch import spell_prompts
from lyot_ray.records import EpochRecord, Outcome, Score, Status
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location
from lyot_ray.store.reading import HEARTBEAT_SECONDS
from lyot_ray.store.schema import RunRow
from lyot_ray.training.loop import TestResult
from lyot_ray.training.shelf import Shelf
from lyot_ray.training.state import RunState


class Recorder:
    """The row is written last, so whatever it promises is already there."""

    def __init__(self, folder: SweepFolder, row: RunRow, state: RunState) -> None:
        self.folder, self.state, self.shelf = folder, state, Shelf(folder, row.run_id)
        self._writing = threading.Lock()
        self.row = replace(
            row,
            parameters=state.gpt2.num_parameters(),
            library_versions=provenance.library_versions(),
            hardware=_hardware(state),
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        """Take back what was written after the state's checkpoint, and keep a heartbeat going."""
        self._update(status=Status.RUNNING)
        self.folder.file("predictions", self.row.run_id).delete()
        self.shelf.tidy(self.state)
        self._write_progress()
        done = threading.Event()
        heart = threading.Thread(target=self._beat, args=(done,), daemon=True)
        heart.start()
        try:
            yield
        finally:
            done.set()
            heart.join()

    def epoch_ended(self, *, is_last: bool) -> None:
        if is_last or len(self.state.history) % self.state.config.logging.checkpoint_every == 0:
            self.shelf.save(self.state)
        self._write_progress()

    def finished(self, outcome: Outcome, test: TestResult) -> None:
        vocabulary, tasks = self.state.config.layout.vocabulary, test.tasks
        tokens = {"answer": tasks.target, "distractor": tasks.distractor, "prediction": test.token}
        columns: dict[str, Any] = {
            "task": range(len(tasks)),
            "prompt": spell_prompts(tasks, vocabulary),
            "probability": test.probability.tolist(),
            **{name: [vocabulary.spell(t) for t in each.tolist()] for name, each in tokens.items()},
        }
        self.folder.write_predictions(self.row.run_id, columns)
        self._write_progress(
            test.scores,
            status=outcome.status,
            reason=outcome.reason,
            test_acc=test.scores["test/acc"].value,
            test_n=len(tasks),
            test_no_candidate=test.scores["test/no_candidate"].value,
        )

    def ended_early(self, outcome: Outcome) -> None:
        self._update(status=outcome.status, reason=outcome.reason)

    def _write_progress(self, test: dict[str, Score] | None = None, **changes: Any) -> None:
        state = self.state
        records = [EpochRecord(0, 0, 0, state.warmup), *state.history]
        last = records[-1]
        self.folder.write_metrics(self.row.run_id, [*records, replace(last, scores=test or {})])
        self._update(
            epochs=last.epoch,
            steps=last.step,
            stage=last.stage,
            warmup_steps=int(state.warmup["warmup/steps"].value) if state.warmup else 0,
            eval_acc=last.scores["eval/acc"].value if state.history else None,
            train_seconds=state.train_seconds,
            checkpoint=_path(self.shelf.newest),
            best_checkpoint=_path(self.shelf.best),
            **changes,
        )

    def _update(self, **changes: Any) -> None:
        with self._writing:
            self.row = replace(self.row, **changes)
            self.folder.write_run(self.row)

    def _beat(self, done: threading.Event) -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):  # the next write by the training thread reports it
                self._update()


def _path(location: Location | None) -> str | None:
    return str(location) if location else None


def _hardware(state: RunState) -> str:
    config, device = state.config, state.gpt2.device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else provenance.processor()
    return f"{name}; workers {config.workers}, threads {config.hardware.threads}"
