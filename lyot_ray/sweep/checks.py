"""Checks that need a config's tasks or files, made before anything trains."""

import json
import traceback
from dataclasses import dataclass
from pathlib import Path

from lyot_ray.config.losses import SetLoss
from lyot_ray.config.run_config import RunConfig
from lyot_ray.config.staging import Clock, Gated
from lyot_ray.curricula.bounds import stage_bounds
from lyot_ray.errors import InputError
from lyot_ray.tasks.graphs import Tasks
from lyot_ray.tasks.splits import Split
from lyot_ray.training.data import RunData

ROUNDING = 1e-9


@dataclass(frozen=True)
class GateCheck:
    skip: str | None = None
    warning: str | None = None


class Checker:
    """Raises for a config that can't run. It draws tasks once for all configs that share them."""

    def __init__(self) -> None:
        self._validation: dict[str, Tasks] = {}

    def check(self, config: RunConfig) -> GateCheck:
        if config.init is not None:
            from lyot_ray.checkpoints.trained import initial_weights

            initial_weights(config)
        try:
            return _check_gate(config, self._tasks(config))
        except Exception as error:
            if isinstance(error, InputError) or config.is_built_in():
                raise
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{Path(frame.filename).name}, line {frame.lineno}"
            raise InputError(f"{place}: {type(error).__name__}: {error}") from None

    def _tasks(self, config: RunConfig) -> Tasks:
        key = json.dumps([config.task.settings(), config.data.settings()])
        if key not in self._validation:
            # Drawing every split is what refuses a family too small to fill one.
            data = RunData(config)
            self._validation[key] = data.split(Split.VALIDATION)
            data.split(Split.TEST)
            if config.train_graphs is not None:
                data.split(Split.TRAIN)
        return self._validation[key]


def _check_gate(config: RunConfig, tasks: Tasks) -> GateCheck:
    """Whether a perfect model could pass the gate at every stage."""
    gate, layout = config.staging, config.layout
    stages = range(int(layout.final_stages(tasks).max()))
    all_rows = config.gate_rows == "all"
    bounds = [stage_bounds(tasks, stage, config.curriculum, layout, all_rows) for stage in stages]
    if isinstance(gate, Clock):
        return GateCheck(warning=_slow_clock(gate, config))
    if not isinstance(gate, Gated):
        return GateCheck()
    asked = f"the gate asks for {gate.metric} {gate.threshold:g}"
    for stage, bound in enumerate(each[gate.metric] for each in bounds):
        if gate.threshold > bound.ceiling + ROUNDING:
            return GateCheck(
                skip=f"{asked}, above its ceiling of {bound.ceiling:.3g} "
                f"at stage {stage} of the {config.curriculum.name} curriculum"
            )
    for stage, bound in enumerate(each[gate.metric] for each in bounds):
        if gate.threshold > bound.forward_ceiling + ROUNDING:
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
        "the run will never train on [A]"
    )
