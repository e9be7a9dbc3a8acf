"""Gathers and tries the user's classes before Ray starts: a fault in one would fail every seed."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from lyot_ray.config.profiles import Settings
from lyot_ray.errors import InputError, describe_error, warn
from lyot_ray.sweep.planning import by_value
from lyot_ray.sweep.planning.plan import PlannedRun

MOST_TRIES = 8
"""The most tries of an arm's set of classes, however many values their options are given."""

NEEDS_A_WORKER = re.compile(r"\b(CUDA|NVIDIA|cuda:\d|process group|ray\.train)\b")


def sent_classes(runs: Iterable[PlannedRun], open_choices: Sequence[Settings]) -> bytes:
    """The classes of the runs, and those among which a searcher may yet choose."""
    configs = {run.row.config_id: run.config for run in runs}.values()
    own = [part for config in configs for part in config.own_parts()]
    return by_value.dumps((own, open_choices)) if own or open_choices else b""


def check_own_classes(runs: Iterable[PlannedRun]) -> None:
    tried: set[str] = set()
    tries: Counter[tuple[object, ...]] = Counter()
    for run in {run.row.config_id: run for run in runs}.values():
        own = run.config.own_parts()
        options = json.dumps([run.row.arm, *(part.settings() for part in own)])
        classes = (run.row.arm, *map(type, own))
        if not own or options in tried or tries[classes] == MOST_TRIES:
            continue
        from lyot_ray.training.checks import check_users_classes

        tried.add(options)
        tries[classes] += 1
        with on_trial(run):
            state = check_users_classes(run.config)
            for metric in run.config.metrics or ():
                from lyot_ray.probes.measuring import measured

                measured(metric, state)


@contextmanager
def on_trial(run: PlannedRun) -> Iterator[None]:
    """Raises for code that does, but only warns of code that needs a worker to run."""
    try:
        yield
    except Exception as error:
        names = ", ".join(type(part).__name__ for part in run.config.own_parts())
        where = f"arm {run.row.arm}, with {names}" if names else f"arm {run.row.arm}"
        problem = f"{describe_error(error)} ({where})"
        if isinstance(error, OSError) or not NEEDS_A_WORKER.search(str(error)):
            raise InputError(problem) from error
        warn(f"a trial step on this CPU failed, as a worker's may not: {problem}")
