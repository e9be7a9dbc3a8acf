"""The task that a stored run trained on, built again from its settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lyot_ray.errors import InputError
from lyot_ray.settings import CLASS, SOURCE
from lyot_ray.store.upgrade import has_source
from lyot_ray.tasks.from_files import Files, FromFiles
from lyot_ray.tasks.task import Task
from lyot_ray.tasks.texts import Texts
from lyot_ray.tasks.tokens import Tokens
from lyot_ray.tasks.vocabulary import Vocabulary


def recorded_task(settings: Mapping[str, Any], vocabulary: Vocabulary) -> Task | None:
    """A run's task, or None if its class isn't loaded, or its files are gone or have changed."""
    try:
        check_task_files(settings)
        task = Task.model_validate(Task.as_recorded(without_benchmarks(settings)))
    except (KeyError, ValueError):
        return None
    return task.spelled_in(vocabulary) if isinstance(vocabulary, Tokens) else task


def check_task_files(settings: Mapping[str, Any]) -> None:
    """Raises if the task has files that are gone or have changed."""
    recorded = Task.as_recorded(settings)
    if not recorded or not issubclass(recorded[CLASS], FromFiles):
        return
    paths = [settings[option] for option in FromFiles.paths if settings[option]]
    gone = [path for path in paths if not Path(path).is_file()]
    kind = Files if issubclass(recorded[CLASS], Files) else Texts
    options = {k: v for k, v in without_benchmarks(settings).items() if k in kind.model_fields}
    if gone or not has_source(kind(**options), settings[SOURCE].split("+")[0]):
        raise InputError(
            f"{' or '.join(gone or paths)} has {'gone' if gone else 'changed'} since the run "
            "trained on it: restore it, or name the tasks to score with --tasks"
        )


def without_benchmarks(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A trained model has no need of those files, which may be gone."""
    return {key: value for key, value in settings.items() if key != "benchmarks"}
