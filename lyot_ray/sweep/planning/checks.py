"""Checks that need a config's tasks or files, made before anything trains."""

import json
from dataclasses import dataclass

import numpy as np

from lyot_ray.config.losses import SetLoss
from lyot_ray.config.run_config import RunConfig
from lyot_ray.config.staging import Clock, Gated
from lyot_ray.curricula.bounds import stage_bounds
from lyot_ray.curricula.marks import Bounds
from lyot_ray.errors import InputError, describe_error, warn
from lyot_ray.tasks.examples import Examples, NeedsAGraphError
from lyot_ray.tasks.splits import Split
from lyot_ray.training.data import RunData

ROUNDING = 1e-9

StageBounds = list[dict[str, Bounds]]
"""By stage and metric."""


@dataclass(frozen=True)
class GateCheck:
    skip: str | None = None
    warning: str | None = None


class Checker:
    """Raises for a config that can't run. It draws tasks once for all configs that share them."""

    def __init__(self) -> None:
        self._validation: dict[str, Examples] = {}
        self._bounds: dict[str, StageBounds] = {}
        self._models: set[str] = set()

    def check(self, config: RunConfig) -> GateCheck:
        if not config.model.has_tuned_loop and (key := repr(config.model)) not in self._models:
            from lyot_ray.model.fitness import check_architecture

            check_architecture(config.model, config.layout.vocabulary)
            self._models.add(key)
        try:
            return _check_gate(config, self._stage_bounds(config))
        except NeedsAGraphError as error:
            names = f"the {config.curriculum.name} curriculum can't train on {config.task.name}"
            raise InputError(f"{names}: {error}") from None
        except Exception as error:
            if isinstance(error, InputError) or not config.own_parts():
                raise
            raise InputError(describe_error(error)) from None

    def _stage_bounds(self, config: RunConfig) -> StageBounds:
        curriculum, layout, rule = config.curriculum, config.layout, config.gate_rows
        parts = [part.settings() for part in (config.task, config.data, curriculum)]
        if (
            key := json.dumps([*parts, layout.last_stage, rule, config.model.source()])
        ) not in self._bounds:
            config.check_fits(tasks := self._tasks(config))
            _warn_of_cut_texts(config)
            curriculum.exam(tasks[:2], layout, np.random.default_rng(0))
            stages = range(int(layout.final_stages(tasks).max()))
            self._bounds[key] = [stage_bounds(tasks, s, curriculum, layout, rule) for s in stages]
        return self._bounds[key]

    def _tasks(self, config: RunConfig) -> Examples:
        key = json.dumps([config.task.as_key(), config.data.settings()])
        if key not in self._validation:
            # Drawing every split is what refuses a family too small to fill one.
            data = RunData(config)
            self._validation[key] = data.split(Split.VALIDATION)
            config.check_fits(data.split(Split.TEST))
            if config.train_graphs is not None:
                data.split(Split.TRAIN)
            for split, count in config.task.left_out(config.vocabulary).items():
                warn(
                    f"{count:,} {split.name.lower()} question(s) are also in the training file, "
                    "and are left out of that score"
                )
        return self._validation[key]


def _warn_of_cut_texts(config: RunConfig) -> None:
    if most := config.model.max_new_tokens:
        for split in (Split.VALIDATION, Split.TEST):
            tasks, writes = (
                RunData(config).split(split),
                config.curriculum.room(config.layout).steps,
            )
            lengths = tasks.lengths - tasks.prompt_lengths - (0 if writes else tasks.hops)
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
    needed = clock.epochs_per_stage * last_stage + 1
    if needed <= config.max_epochs:
        return None
    return (
        f"at {clock.epochs_per_stage} epoch(s) a stage, the clock reaches the last stage, "
        f"{last_stage}, in epoch {needed}, but max_epochs={config.max_epochs}: "
        "the run will never train on the whole task"
    )
