"""Leaves out of a score the tasks that the model or an ancestor trained on, and any repeats."""

from pathlib import Path

import numpy as np

from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.errors import InputError, warn
from lyot_ray.tasks.files import TaskFile
from lyot_ray.tasks.from_files import warn_of_conflicts
from lyot_ray.tasks.splits import Split
from lyot_ray.tasks.task import Task
from lyot_ray.training.seen import seen_by


def unseen(model: TrainedModel, given: TaskFile, origin: Path | Task) -> TaskFile:
    """`origin` is the tasks' file, or the task of which they are a held-out split."""
    source = origin.name if isinstance(origin, Path) else "these graphs"
    if isinstance(origin, Task) and given.tasks.vocabulary.words:
        source = "these questions"
    if isinstance(origin, Path) and (repeats := given.tasks.repeats(given.thoughts)).any():
        warn(f"{source} has {repeats.sum():,} repeat(s) of its questions, and each is scored once")
        warn_of_conflicts(given.tasks, repeats, source)
        given = given.without(repeats)

    seen, unknown = seen_by(
        model.lineage, given.tasks, None if isinstance(origin, Path) else origin
    )
    for task in unknown:
        if source == Path(str(task.get("train"))).name:
            # The file has changed since. Only what a hash held out of it is sure to be new.
            held = [s.holds(given.tasks) for s in Split if task[s.name.lower()] is None]
            seen |= ~np.any([np.zeros(len(seen), bool), *held], axis=0)
        else:
            warn(f"what {model.name} trained on is unknown here, and may include {source}")
    has_parent = model.settings.get("init") or model.settings.get("fork")
    who = f"{model.name} or an ancestor" if has_parent else model.name
    if seen.all():
        raise InputError(f"{who} trained on all of {source}, so no task is left to score")
    if seen.any() and model.held_out is Split.TEST:  # a metric would hear it after every epoch
        warn(
            f"{who} trained on {seen.sum():,} tasks of {source}, "
            f"so its score is on the other {(~seen).sum():,}"
        )
    return given.without(seen)
