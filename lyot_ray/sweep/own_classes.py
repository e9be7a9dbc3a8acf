"""Tries the user's own classes before Ray starts, since a fault in one would fail every seed."""

import json
import re
from collections import Counter
from collections.abc import Iterable

from lyot_ray.errors import InputError, describe_error
from lyot_ray.settings import is_ours
from lyot_ray.sweep.plan import PlannedRun

MOST_TRIES = 8
"""For each arm's set of classes, however many values its samplers give their options."""

NEEDS_A_WORKER = re.compile(r"cuda|nvidia|process group|ray\.train", re.IGNORECASE)


def check_own_classes(runs: Iterable[PlannedRun]) -> list[str]:
    """Raises for a class that does. Returns a warning for each that only a worker can run."""
    tried: set[str] = set()
    tries: Counter[tuple[object, ...]] = Counter()
    warnings = []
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
            rehearse(run.config)
        except Exception as error:
            names = ", ".join(type(part).__name__ for part in own)
            problem = f"{describe_error(error)} (arm {run.row.arm}, with {names})"
            if not NEEDS_A_WORKER.search(str(error)):
                raise InputError(problem) from None
            warnings.append(f"a trial step on this CPU failed, as a worker's may not: {problem}")
    return warnings
