"""Gathers and tries the user's classes before Ray starts: a fault in one would fail every seed."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from lyot_ray.config.profiles import Settings
from lyot_ray.errors import InputError, describe_error, warn
from lyot_ray.settings import is_ours
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.planning import by_value
from lyot_ray.sweep.planning.plan import PlannedRun

MOST_TRIES = 8
"""For each arm's set of classes, however many values its samplers give their options."""

NEEDS_A_WORKER = re.compile(r"\b(CUDA|NVIDIA|cuda:\d|process group|ray\.train)\b")


def sent_classes(runs: Iterable[PlannedRun], open_choices: Sequence[Settings]) -> bytes:
    """Those of the runs, and those among which a searcher may yet choose."""
    configs = {run.row.config_id: run.config for run in runs}.values()
    own = [part for config in configs for part in config.parts() if not is_ours(type(part))]
    return by_value.dumps((own, open_choices)) if own or open_choices else b""


def unrecorded(run: PlannedRun, ended: RunRow) -> str | None:
    """A warning where a run that won't train again is asked to record what it didn't."""
    if not run.config.metrics and not run.config.logging.keep_every:
        return None
    had, now = json.loads(ended.config), json.loads(run.row.config)
    asked = {"metrics": (now["metrics"], had.get("metrics"))}
    asked["logging.keep_every"] = now["logging"]["keep_every"], had["logging"].get("keep_every")
    if keys := [key for key, (ours, theirs) in asked.items() if ours and ours != theirs]:
        return (
            f"{run.row.arm} has runs that ended with another {' and '.join(keys)} setting; a new "
            "one applies only to epochs yet to come, so train them again under another --name"
        )
    return None


def check_own_classes(runs: Iterable[PlannedRun]) -> None:
    """Raises for a class that does, but only warns of one that needs a worker to run."""
    tried: set[str] = set()
    tries: Counter[tuple[object, ...]] = Counter()
    for run in {run.row.config_id: run for run in runs}.values():
        own = [part for part in run.config.parts() if not is_ours(type(part))]
        options = json.dumps([run.row.arm, *(part.settings() for part in own)])
        classes = (run.row.arm, *map(type, own))
        if not own or options in tried or tries[classes] == MOST_TRIES:
            continue
        from lyot_ray.training.rehearsal import rehearse

        tried.add(options)
        tries[classes] += 1
        try:
            state = rehearse(run.config)
            for metric in run.config.metrics or ():
                from lyot_ray.probes.measuring import measured

                measured(metric, state)
        except Exception as error:
            names = ", ".join(type(part).__name__ for part in own)
            problem = f"{describe_error(error)} (arm {run.row.arm}, with {names})"
            if isinstance(error, OSError) or not NEEDS_A_WORKER.search(str(error)):
                raise InputError(problem) from None
            warn(f"a trial step on this CPU failed, as a worker's may not: {problem}")
