"""Scores a trained model on other tasks, overall and by depth."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from lyot_ray import hub
from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.errors import InputError, warn
from lyot_ray.evaluation.timing import Timing
from lyot_ray.methods.predictions import Predictions
from lyot_ray.probes import answers
from lyot_ray.probes.baselines import REVISION
from lyot_ray.probes.halting import check_halting, checked_confidence, halted_answers
from lyot_ray.probes.held_out import HeldOut
from lyot_ray.probes.inference import is_of_inference
from lyot_ray.probes.reach import Reach
from lyot_ray.probes.sampling import GREEDY, Sampling, majority, pass_at
from lyot_ray.tasks.examples import Bools, Floats, Ints
from lyot_ray.tasks.fields import Fields
from lyot_ray.tasks.shortcuts import best_shortcut
from lyot_ray.tasks.task import Task

Record = dict[str, Any]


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
    sampling: Sampling = GREEDY
    inference: Mapping[str, Any] = field(default_factory=dict)
    """Settings that change how a model is asked, and not what."""

    @classmethod
    def of(
        cls,
        tasks: Task | str | os.PathLike[str] | None,
        settings: Mapping[str, Any] | None,
        thoughts: int | Iterable[int] | None,
        halt: bool | float = False,
        fields: Mapping[str, str] | None = None,
        sampling: Sampling = GREEDY,
    ) -> Self:
        given = dict(settings or {})
        inference = {k: v for k, v in given.items() if is_of_inference(k) or k == REVISION}
        changes = {key: value for key, value in given.items() if key not in inference}
        counts = list(dict.fromkeys(thoughts)) if isinstance(thoughts, Iterable) else [thoughts]
        asked = counts or [None], checked_confidence(halt), Fields.of(fields), sampling, inference
        if halt and sampling != GREEDY:
            raise InputError("halting reads the likeliest word, so it takes no samples")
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
    sampling: Sampling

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
            found.append(cls(model, held_out, asked, thoughts, request.halt, request.sampling))
        return found

    def rows(self, timing: Timing | None = None) -> list[Record]:
        """All the tasks, with no `depth`, and then those of each depth."""
        tasks, model, reach = self.held_out.given.tasks, self.model, self._reach
        marks = self._marks(timing)
        subject = {"tasks": self.held_out.name, "thoughts": self.asked_thoughts, "halt": self.halt}
        if model.inference:
            subject["inference"] = model.inference
        if self.sampling != GREEDY:
            subject |= asdict(self.sampling)

        def scores(rows: Bools) -> Record:
            means = {name: each[rows].mean(axis=0).tolist() for name, each in marks.items()}
            return {
                **means,
                "n": int(rows.sum()),
                "chance": tasks[rows].chance,
                "thoughts_used": None if model.why_no_thoughts() else means["thoughts_used"],
                **(reach.exceeded_by(tasks[rows], self.thoughts[rows]) if reach else {}),
            }

        right = marks["acc"]
        found = [{**subject, "depth": None, **scores(tasks.depth >= 0), **self._controls(right)}]
        for depth in np.unique(tasks.depth).tolist():
            found.append({**subject, "depth": depth, **scores(tasks.depth == depth)})
            found[-1]["depth_trained"] = depth in reach.depths if reach else None
        return found

    def _marks(self, timing: Timing | None) -> dict[str, Floats]:
        """Each score of each task, which is a mean over its samples unless it is of them all."""
        tasks, model, samples = self.held_out.given.tasks, self.model, self.sampling.samples
        if self.halt:
            top, used = halted_answers(model, tasks, int(self.thoughts[0]), self.halt)
            costs = {"thoughts_used": used}
        else:
            found = answers.ask(model, tasks, self.thoughts, sampling=self.sampling, timing=timing)
            costs = {
                "thoughts_used": found.thoughts,
                "tokens": found.tokens,
                "passes": found.passes,
            }
            top = found.answer
        asked = tasks[np.arange(len(tasks)).repeat(samples)]
        answers.warn_of_cut_texts(model, asked, top)
        by_sample: dict[str, Any] = {
            name: each.reshape(len(tasks), samples)
            for name, each in {"acc": asked.is_right(top), **asked.flaws(top), **costs}.items()
        }
        marks = {name: each.mean(axis=1) for name, each in by_sample.items()}
        if self.sampling == GREEDY:
            return marks
        if samples > 1 and not self.sampling.temperature and _are_alike(found, samples):
            warn(f"{model.name} gave each question one answer {samples} times: set a temperature")
        chances = pass_at(by_sample["acc"])
        vote = majority(asked.votes(top), by_sample["acc"])
        return marks | {"pass_at_k": chances[:, -1], "vote": vote, "pass_at": chances}

    def _controls(self, right: Floats) -> Record:
        """What could be scored with no search, where tasks have no twins to rule that out."""
        given, model = self.held_out.given, self.model
        if not (shortcut := best_shortcut(given.tasks, given.orders_candidates)):
            return {}
        controls: Record = shortcut.beside(right)
        # A thought for each hop tells the model the target's depth, and one number for all doesn't.
        fixed = np.full_like(self.thoughts, self.thoughts.max())
        fits = model.positions_needed(given.tasks, fixed).max() <= model.shape.n_positions
        differs = (fixed != self.thoughts).any() and not model.why_no_thoughts()
        if fits and differs and self.sampling == GREEDY:
            controls["fixed_thoughts"] = int(fixed[0])
            written = answers.ask(model, given.tasks, fixed).answer
            controls["fixed_acc"] = float(given.tasks.is_right(written).mean())
        return controls

    def warnings(self) -> Iterator[str]:
        if self._reach is None:
            if self.model.vocabulary.has_tokenizer:  # it has seen all positions in pretraining
                return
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


def _are_alike(found: Predictions, samples: int) -> bool:
    return bool((found.written == found.written[::samples].repeat(samples, axis=0)).all())
