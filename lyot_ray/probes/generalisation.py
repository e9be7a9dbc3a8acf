"""Scores trained models on other tasks, overall and by depth, and keeps the results."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from lyot_ray import hub
from lyot_ray.analysis.labels import config_label
from lyot_ray.analysis.statistics import interval_across_tasks
from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.errors import InputError, warn
from lyot_ray.probes import answers
from lyot_ray.probes.halting import check_halting, checked_confidence, halted_answers
from lyot_ray.probes.held_out import HeldOut
from lyot_ray.probes.loading import check_classes
from lyot_ray.probes.reach import Reach
from lyot_ray.records import Status
from lyot_ray.runs.lookup import StoredRun
from lyot_ray.store.upkeep import bring_up_to_date
from lyot_ray.tasks.examples import Bools, Ints
from lyot_ray.tasks.fields import Fields
from lyot_ray.tasks.shortcuts import best_shortcut
from lyot_ray.tasks.task import Task

Record = dict[str, Any]
Notify = Callable[[str], None]
BY_DEPTH = ("depth", "acc", "n", "thoughts_used")


@dataclass(frozen=True)
class Request:
    """A `file` of tasks, or `changes` to a run's task.

    Each of `thoughts` is scored in turn, and None is the model's own. With `halt`, they are the
    most that a task gets: it stops at the first thought that gives a candidate that probability.
    """

    file: Path | None
    changes: Mapping[str, Any]
    thoughts: Sequence[int | None]
    halt: float | None
    fields: Fields

    @classmethod
    def of(
        cls,
        tasks: Task | str | os.PathLike[str] | None,
        settings: Mapping[str, Any] | None,
        thoughts: int | Iterable[int] | None,
        halt: bool | float = False,
        fields: Mapping[str, str] | None = None,
    ) -> Self:
        changes = dict(settings or {})
        counts = list(dict.fromkeys(thoughts)) if isinstance(thoughts, Iterable) else [thoughts]
        asked = counts or [None], checked_confidence(halt), Fields.of(fields)
        if fields and not isinstance(tasks, str | os.PathLike):
            raise InputError("fields say how to read a file, so they go with a file of tasks")
        if isinstance(tasks, Task):
            return cls(None, {"task": tasks, **changes}, *asked)
        if not isinstance(tasks, str | os.PathLike | None):
            raise InputError(f"give a task, such as Star(length=4), or a file: not {tasks!r}")
        if tasks is not None and changes:
            raise InputError("the tasks come from a file or from settings, and not from both")
        return cls(None if tasks is None else hub.local_path(os.fspath(tasks)), changes, *asked)


@dataclass(frozen=True)
class Evaluation:
    """An evaluation that `all_of` returns is known to fit its model."""

    model: TrainedModel
    held_out: HeldOut
    asked_thoughts: int | None
    thoughts: Ints
    halt: float | None

    @classmethod
    def all_of(cls, model: TrainedModel, request: Request) -> list[Self]:
        if request.file:
            held_out = HeldOut.of_file(model, request.file, request.fields)
        else:
            held_out = HeldOut.of_settings(model, request.changes)
        if request.halt:
            check_halting(model, held_out.given.tasks)
        found = []
        for asked in request.thoughts:
            thoughts = answers.chosen_thoughts(model, held_out.given, asked)
            if request.halt:  # a limit of its own would tell a task its depth
                thoughts = np.full_like(thoughts, thoughts.max())
            answers.check_fits(model, held_out.given.tasks, thoughts)
            found.append(cls(model, held_out, asked, thoughts, request.halt))
        return found

    def rows(self) -> list[Record]:
        """All the tasks, with no `depth`, and then those of each depth."""
        tasks, model, reach = self.held_out.given.tasks, self.model, self._reach
        if self.halt:
            top, used = halted_answers(model, tasks, int(self.thoughts[0]), self.halt)
        else:
            predicted = answers.ask(model, tasks, self.thoughts)
            top, used = predicted.answer, predicted.thoughts
        right, flaws = tasks.is_right(top), tasks.flaws(top)
        answers.warn_of_cut_texts(model, tasks, top)
        subject = {"tasks": self.held_out.name, "thoughts": self.asked_thoughts, "halt": self.halt}
        has_thoughts = not model.why_no_thoughts()

        def scores(rows: Bools) -> Record:
            return {
                "acc": float(right[rows].mean()),
                **{name: float(flawed[rows].mean()) for name, flawed in flaws.items()},
                "n": int(rows.sum()),
                "chance": tasks[rows].chance,
                "thoughts_used": float(used[rows].mean()) if has_thoughts else None,
                **(reach.exceeded_by(tasks[rows], self.thoughts[rows]) if reach else {}),
            }

        found = [{**subject, "depth": None, **scores(tasks.depth >= 0), **self._controls(right)}]
        for depth in np.unique(tasks.depth).tolist():
            found.append({**subject, "depth": depth, **scores(tasks.depth == depth)})
            found[-1]["depth_trained"] = depth in reach.depths if reach else None
        return found

    def _controls(self, right: Bools) -> Record:
        """What could be scored with no search, where tasks have no twins to rule that out."""
        given, model = self.held_out.given, self.model
        if not (shortcut := best_shortcut(given.tasks, given.orders_candidates)):
            return {}
        controls: Record = shortcut.beside(right)
        # A thought for each hop tells the model the target's depth, and one number for all doesn't.
        fixed = np.full_like(self.thoughts, self.thoughts.max())
        fits = model.positions_needed(given.tasks, fixed).max() <= model.shape.n_positions
        if fits and (fixed != self.thoughts).any() and not model.why_no_thoughts():
            controls["fixed_thoughts"] = int(fixed[0])
            written = answers.ask(model, given.tasks, fixed).answer
            controls["fixed_acc"] = float(given.tasks.is_right(written).mean())
        return controls

    def warnings(self) -> Iterator[str]:
        if self._reach is None:
            yield "the task that trained it is unknown, and so are the ids and positions it saw"
            return
        beyond = self._reach.exceeded_by(self.held_out.given.tasks, self.thoughts)
        if ids := beyond["untrained_ids"]:
            yield (
                f"training never reached {ids} of these graphs' node ids, from {self._reach.ids} "
                "up, so a low score says little about reasoning; data.id_pool trains more"
            )
        if positions := beyond["untrained_positions"]:
            yield (
                f"training never reached the last {positions} of these prompts' positions, from "
                f"{self._reach.positions} up, so a low score says little about reasoning"
            )

    @cached_property
    def _reach(self) -> Reach | None:
        return Reach.of(self.model, self.model.task) if self.model.task else None


def evaluate_runs(runs: Sequence[StoredRun], request: Request, progress: Notify) -> list[Record]:
    """A record for each run and number of thoughts. All are checked before any is scored."""
    trained = [run for run in runs if run.row.status != Status.SKIPPED] or runs
    if len(trained) < len(runs):
        warn(f"left out {len(runs) - len(trained)} skipped run(s)")
    # A model is loaded twice, so that no more than one is in memory.
    checked = (each for run in trained for each in _checked(run, request))
    for warning in dict.fromkeys(warning for each in checked for warning in each.warnings()):
        warn(warning)
    for folder in {run.folder for run in trained}:
        with suppress(OSError):  # its first new file will say so
            bring_up_to_date(folder, ["evaluations"])
    records = []
    for number, run in enumerate(trained, 1):
        progress(f"{number}/{len(trained)}: scoring {run}...")
        records += [_scored_and_kept(run, each) for each in _checked(run, request)]
    return records


def _scored_and_kept(run: StoredRun, evaluation: Evaluation) -> Record:
    row = run.row
    keys = {"sweep": row.sweep, "run_id": row.run_id, "epoch": evaluation.model.epoch}
    whole, *depths = rows = evaluation.rows()
    try:
        kept = [{**keys, "drawn": evaluation.held_out.drawn, **each} for each in rows]
        is_tested = run.epoch in (None, row.default_epoch)
        run.folder.write_evaluation(kept, is_latest=is_tested)
    except OSError as error:
        warn(f"the scores of {run} aren't kept, as the store can't be written: {error}")
    low, high = interval_across_tasks(whole["acc"], whole["n"])
    label = config_label(row) + (f" @{run.epoch}" if run.epoch else "")
    return {
        **{**keys, "arm": row.arm, "label": label, "seed": row.seed},
        **{key: value for key, value in whole.items() if key != "depth"},
        **{"low": low, "high": high, "most_thoughts": int(evaluation.thoughts.max())},
        "by_depth": [{key: each[key] for key in BY_DEPTH} for each in depths],
    }


def _checked(run: StoredRun, request: Request) -> list[Evaluation]:
    model = replace(TrainedModel.load(run.checkpoint().address), name=f"the run {run}")
    check_classes(model)
    return Evaluation.all_of(model, request)
