"""A run's guard: figures that change with what its code computes, and not with the machine."""

import json
import math

from lyot_ray.config.run_config import HardwareConfig, RunConfig
from lyot_ray.settings import is_ours
from lyot_ray.training.dry_run import DryRun

TOLERANCE = 1e-3
"""Relative. `docs/extending.md` has the largest difference that rounding was seen to make."""
GRAPHS = 32
FIRST_STAGE, EXAMPLES = "first stage", "examples"


def guard_of(config: RunConfig) -> str:
    """A config's guard as JSON, which is the same for all seeds and all starting weights."""
    graphs = {"validation_graphs": GRAPHS, "train_graphs": config.data.train_graphs and GRAPHS}
    fixed = {
        "seed": 0,
        "data": config.data.model_copy(update=graphs),
        "model": config.model.miniature().model_copy(update={"dropout": 0.0}),
        "precision": "float32",
        "hardware": HardwareConfig(),
    }
    figures = DryRun(config.model_copy(update=fixed)).figures
    exact: dict[str, object] = {FIRST_STAGE: config.stage_after([])}
    if not is_ours(type(config.task)):  # its class may read a file, which its hash doesn't cover
        exact[EXAMPLES] = config.task.examples_hash()
    return json.dumps(exact | figures)


def first_stage(guard: str | None) -> int | None:
    return json.loads(guard or "{}").get(FIRST_STAGE)


def change(stored: str | None, today: str | None) -> str | None:
    """What differs first, of the figures that both have."""
    then, now = (json.loads(guard or "{}") for guard in (stored, today))
    for name in (name for name in then if name in now):
        was, found = then[name], now[name]
        if name == EXAMPLES:
            if was != found:
                return "was trained on other examples than its task gives now"
        elif not math.isclose(was, found, rel_tol=TOLERANCE) and repr(was) != repr(found):  # NaN
            return (
                f"was trained by code that computed something else: on a few fixed rows, its "
                f"{name} was {was:.6g}, and is now {found:.6g}"
            )
    return None
