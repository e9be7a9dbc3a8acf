"""Checks that need a config's tasks, made before anything trains."""

from dataclasses import dataclass

from lyot_ray.curricula.bounds import stage_bounds
from lyot_ray.tasks.graphs import Tasks
from lyot_ray.tasks.splits import Split
from lyot_ray.training.config import RunConfig
from lyot_ray.training.data import RunData
from lyot_ray.training.staging import Gated

ROUNDING = 1e-9


@dataclass(frozen=True)
class GateCheck:
    skip: str | None = None
    warning: str | None = None


def checked_validation_tasks(config: RunConfig) -> Tasks:
    """Draws every split, which refuses a family too small to fill one."""
    data = RunData(config)
    tasks = data.split(Split.VALIDATION)
    data.split(Split.TEST)
    if config.data.train_graphs is not None:
        data.split(Split.TRAIN)
    return tasks


def check_gate(config: RunConfig, tasks: Tasks) -> GateCheck:
    """Whether a perfect model could pass the gate at every stage."""
    gate, layout = config.staging, config.layout
    if not isinstance(gate, Gated):
        return GateCheck()
    stages = range(int(layout.final_stages(tasks).max()))
    bounds = [stage_bounds(tasks, s, config.curriculum, layout)[gate.metric] for s in stages]
    asked = f"the gate asks for {gate.metric} {gate.threshold:g}"
    for stage, bound in enumerate(bounds):
        if gate.threshold > bound.ceiling + ROUNDING:
            return GateCheck(
                skip=f"{asked}, above its ceiling of {bound.ceiling:.3g} "
                f"at stage {stage} of the {config.curriculum.name} curriculum"
            )
    for stage, bound in enumerate(bounds):
        if gate.threshold > bound.forward_ceiling + ROUNDING:
            return GateCheck(
                warning=f"{asked}, but a model that only searches forward from the root "
                f"can't score above {bound.forward_ceiling:.3g} at stage {stage}"
            )
    return GateCheck()
