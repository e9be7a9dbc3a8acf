"""Checks that need a config's tasks or files, made before anything trains."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lyot_ray.config.losses import SetLoss
from lyot_ray.config.lr_schedules import CosineByEpochs
from lyot_ray.config.run_config import RunConfig
from lyot_ray.config.staging import Clock, Gated
from lyot_ray.errors import InputError, describe_error, warn
from lyot_ray.methods.bounds import all_stage_bounds
from lyot_ray.methods.curriculum import Curriculum
from lyot_ray.methods.metrics import Bounds
from lyot_ray.tasks.examples import Examples, NeedsAGraphError
from lyot_ray.tasks.fields import how_to_name
from lyot_ray.tasks.from_files import warn_of_conflicts
from lyot_ray.tasks.reading import warn_of_special_tokens
from lyot_ray.tasks.splits import LeftOut, Split
from lyot_ray.tasks.text_examples import TextExamples
from lyot_ray.tasks.texts import Texts
from lyot_ray.training.data import RunData

ROUNDING = 1e-9
LEFT_OUT = {
    LeftOut.TRAINED: "are also in the training file, and are left out of that score",
    LeftOut.REPEATED: "repeat an earlier one, and each question is scored once",
    LeftOut.TESTED: "are also test questions, and are left out of validation",
}

StageBounds = list[dict[str, Bounds]]
"""The bounds by stage and metric."""


@dataclass(frozen=True)
class GateCheck:
    skip: str | None = None
    warning: str | None = None


class Checker:
    """Raises for a config that can't run. It draws tasks once for all configs that share them."""

    def __init__(self) -> None:
        self._splits: dict[str, dict[Split, Examples]] = {}
        self._bounds: dict[str, StageBounds] = {}
        self._models: set[str] = set()

    def check(self, config: RunConfig) -> GateCheck:
        if not config.model.has_tuned_loop and (key := repr(config.model)) not in self._models:
            from lyot_ray.model.checks import check_architecture

            check_architecture(config.model, config.layout.vocabulary)
            self._models.add(key)
        try:
            bounds = self._stage_bounds(config)
            _check_benchmarks(config)
            if not config.max_epochs:
                return GateCheck()
            _warn_of_a_spent_schedule(config)
            if config.model.max_new_tokens:
                _warn_of_cut_texts(config, self._held_out(config))
            return _check_gate(config, bounds)
        except NeedsAGraphError as error:
            names = f"the {config.curriculum.name} curriculum can't train on {config.task.name}"
            raise InputError(f"{names}: {error}") from None
        except Exception as error:
            if isinstance(error, InputError) or not config.own_parts():
                raise
            raise InputError(describe_error(error)) from None

    def _stage_bounds(self, config: RunConfig) -> StageBounds:
        method, layout, rule = config.method, config.layout, config.gate_rows
        parts = [part.settings() for part in (config.task, config.data, config.curriculum)]
        key = json.dumps([*parts, layout.last_stage, rule, config.model.source()])
        if key not in self._bounds:
            config.check_fits(tasks := self._held_out(config)[Split.VALIDATION])
            method.evaluation_batches(tasks[:2], layout, np.random.default_rng(0))
            self._bounds[key] = all_stage_bounds(tasks, method, layout, rule)
        return self._bounds[key]

    def _held_out(self, config: RunConfig) -> dict[Split, Examples]:
        key = json.dumps([config.task.as_key(), config.data.settings()])
        if key not in self._splits:
            # Drawing every split is what refuses a family too small to fill one.
            data = RunData(config)
            splits = {split: data.split(split) for split in (Split.VALIDATION, Split.TEST)}
            config.check_fits(splits[Split.TEST])
            self._splits[key] = dict(splits)
            if config.train_graphs is not None:
                splits[Split.TRAIN] = data.split(Split.TRAIN)
            for (split, why), count in config.task.left_out(config.vocabulary).items():
                warn(f"{count:,} {split.name.lower()} question(s) {LEFT_OUT[why]}")
            for tasks in splits.values():
                if isinstance(tasks, TextExamples):
                    warn_of_special_tokens(tasks)
        return self._splits[key]


def _check_benchmarks(config: RunConfig) -> None:
    for name in config.benchmark_hashes():
        from lyot_ray.checkpoints.lineage import Lineage
        from lyot_ray.training.testing import Benchmark

        assert isinstance(config.task, Texts)
        tasks = config.task.benchmark(name, config.vocabulary)
        if (repeats := tasks.repeats()).any():
            warn(f"{repeats.sum():,} question(s) of {name} {LEFT_OUT[LeftOut.REPEATED]}")
            warn_of_conflicts(tasks, repeats, f"the benchmark {name}")
        if left_out := Benchmark.of(config, Lineage(), name).left_out:
            warn(
                f"{left_out:,} question(s) of {name} are also for training or validation, and are "
                "left out of its score"
            )


def check_texts(config: RunConfig) -> None:
    """Refuses files on which a new run would mean something else than its settings say."""
    if not isinstance(task := config.task, Texts) or not config.max_epochs:
        return
    splits = task.split_files(config.vocabulary)
    if splits.shared(Split.VALIDATION, Split.TEST).all():
        raise InputError(
            "every validation question is also a test question, so the test would choose the "
            "weights that it scores: leave out task.validation, and a part of the training file "
            "takes its place"
        )
    if not config.layout.max_lengths.steps and config.method.needs_steps(config.layout):
        names = task.read(task.train).fields
        raise InputError(
            f"the {config.curriculum.name} curriculum trains on steps, and no record of "
            f"{task.train} has any. {how_to_name('steps', names) + '. ' if names else ''}"
            "To train on the answers alone, set curriculum=remove"
        )


def _warn_of_a_spent_schedule(config: RunConfig) -> None:
    schedule = config.lr_schedule
    if not isinstance(schedule, CosineByEpochs) or schedule.final:
        return
    if config.max_epochs > schedule.epochs:
        warn(
            f"the rate is 0 after lr_schedule.epochs={schedule.epochs}, so the epochs from there "
            f"to max_epochs={config.max_epochs} would learn nothing: lengthen the schedule, which "
            "makes a new run, or fork this one with another"
        )


def _warn_of_cut_texts(config: RunConfig, splits: Mapping[Split, Examples]) -> None:
    most = config.model.max_new_tokens or 0
    method = config.method
    # Any other method has room for steps, but may never have been taught to write them.
    writes_steps = isinstance(method, Curriculum) and method.generation_limits(config.layout).steps
    for split, tasks in splits.items():
        lengths = tasks.text_lengths if writes_steps else tasks.text_lengths - tasks.hops
        if count := int((lengths > most).sum()):
            warn(
                f"the right text of {count:,} {split.name.lower()} question(s) is longer than "
                f"model.max_new_tokens={most}, so a model that writes it is marked wrong"
            )


def _check_gate(config: RunConfig, bounds: StageBounds) -> GateCheck:
    """Whether a perfect model could pass the gate at every stage."""
    gate = config.staging
    if isinstance(gate, Clock):
        return GateCheck(warning=_slow_clock(gate, config))
    if not isinstance(gate, Gated):
        return GateCheck()
    asked = f"the gate asks for {gate.metric}" + (f" {gate.threshold:g}" if gate.threshold else "")
    for stage, bound in enumerate(each[gate.metric] for each in bounds):
        if not bound.ceiling or (gate.threshold or 0) > bound.ceiling + ROUNDING:
            return GateCheck(
                skip=f"{asked}, above its ceiling of {bound.ceiling:.3g} "
                f"at stage {stage} of the {config.curriculum.name} curriculum"
            )
    for stage, bound in enumerate(each[gate.metric] for each in bounds):
        if (gate.threshold or 0) > bound.forward_ceiling + ROUNDING:
            return GateCheck(
                warning=f"{asked}, but a model that only searches forward from the root "
                f"can't score above {bound.forward_ceiling:.3g} at stage {stage}"
            )
    if gate.metric == "coverage" and isinstance(config.loss, SetLoss):
        return GateCheck(warning=f"{asked}, but the set loss teaches only one member of a ring")
    return GateCheck()


def _slow_clock(clock: Clock, config: RunConfig) -> str | None:
    last_stage = config.layout.last_stage
    needed = clock.epochs_per_stage * (last_stage - clock.first_stage(last_stage)) + 1
    if needed <= config.max_epochs:
        return None
    return (
        f"at {clock.epochs_per_stage} epoch(s) a stage, the clock reaches the last stage, "
        f"{last_stage}, in epoch {needed}, but max_epochs={config.max_epochs}: "
        "the run will never train on the whole task"
    )
