"""A trained model from a checkpoint or a RUN, and the threads that scoring it should take."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.errors import InputError, warn
from lyot_ray.evaluation.evaluator import Evaluator
from lyot_ray.limits import usable_cores
from lyot_ray.model.config import WIDE_FROM
from lyot_ray.model.devices import chosen_device
from lyot_ray.probes.baselines import load_pretrained
from lyot_ray.probes.held_out import HeldOut
from lyot_ray.probes.inference import asked_with
from lyot_ray.runs.lookup import StoredRun, pretrained_named, run_or_place
from lyot_ray.settings import SOURCE
from lyot_ray.store.location import Location
from lyot_ray.store.upgrade import has_source
from lyot_ray.tasks.from_files import FromFiles
from lyot_ray.tasks.splits import Split
from lyot_ray.training.data import Stream

ROUNDING = 0.01
"""What another processor or precision may move a score by, besides one task's worth."""


def load_trained(
    source: str,
    results: Location,
    heads: int | None,
    settings: Mapping[str, Any] | None = None,
    device: str | torch.device | None = None,
) -> TrainedModel:
    """`settings` say how to ask it, or how it was trained, for a file that doesn't record that."""
    chosen_device(device, 0)  # raises before a long load
    if pretrained := pretrained_named(source, results):
        return on_device(load_pretrained(pretrained, settings or {}), device)
    model = _recorded(source, results, heads)
    if "curriculum" not in model.settings:
        model, settings = model.described(settings or {}), None
    return ready(model, settings or {}, device)


def load_weights(
    source: str, results: Location, heads: int | None, settings: Mapping[str, Any] | None
) -> TrainedModel:
    """Loads a checkpoint as `load_trained` does, but with no need of the user's classes."""
    model = _recorded(source, results, heads)
    if "curriculum" in model.settings:
        return asked_with(model, settings or {})
    return model.described(settings or {})


def _recorded(source: str, results: Location, heads: int | None) -> TrainedModel:
    found = run_or_place(source, results)
    if isinstance(found, StoredRun):
        return replace(load_run(found, heads), name=source)
    return replace(TrainedModel.load(found, heads), name=source)


def load_run(run: StoredRun, heads: int | None = None) -> TrainedModel:
    """The run's weights, with its task's files where its row says that they are.

    Its checkpoint says where they were read, which may be a worker's copy, or a place since left.
    """
    model, task = (
        TrainedModel.load(run.checkpoint().address, heads),
        json.loads(run.row.config)["task"],
    )
    paths = {option: task[option] for option in FromFiles.paths if option in task}
    return replace(model, settings=model.settings | {"task": model.settings["task"] | paths})


def ready(
    model: TrainedModel, settings: Mapping[str, Any], device: str | torch.device | None
) -> TrainedModel:
    """The model on its device, with its classes checked, to be asked with those settings."""
    check_classes(model := on_device(model, device))
    return asked_with(model, settings)


def on_device(model: TrainedModel, device: str | torch.device | None) -> TrainedModel:
    chosen = chosen_device(device, model.shape.n_embd)
    return model if chosen == torch.device(model.device) else replace(model, device=chosen)


def check_classes(model: TrainedModel) -> None:
    """Raises unless the model's method and thought are loaded, and fit its weights."""
    parts: dict[str, Any] = {"thought": model.thought, "curriculum": model.curriculum}
    _ = model.model
    for key, part in (parts | {"task": model.task}).items():
        recorded = model.settings.get(key, {})
        if part and SOURCE in recorded and has_source(part, recorded[SOURCE]) is False:
            change = f"the {key} {recorded['name']!r} has changed since {model.name} trained"
            if key != "task" and (moved := _moved_score(model)):
                raise InputError(f"{change}, and {moved}: restore the class")
            warn(change)


def _moved_score(model: TrainedModel) -> str | None:
    """A recorded validation score that has moved, if its graphs can be drawn here."""
    if not model.task or not model.metrics:
        return None
    tasks = HeldOut.of_settings(replace(model, held_out=Split.VALIDATION), {}).given.tasks
    rng = Stream.EVALUATION.rng(model.settings["seed"], Split.VALIDATION)
    layout, rule = model.usual_layout, model.settings["gate_rows"]
    evaluator = Evaluator(tasks, model.method, layout, rng, rule)
    scores = evaluator.scores(evaluator.predict(model.model))
    for name, now in scores.items():
        then = model.metrics.get(name, now.value)
        if abs(now.value - then) > ROUNDING + 1 / (now.n or 1):
            return f"its {name} is now {now.value:.3f}, where it was {then:.3f}"
    return None


def use_idle_cores(width: int) -> None:
    """Threads that wait for a busy core slow each other severalfold. A narrow model needs one."""
    idle = usable_cores() - round(os.getloadavg()[0])
    torch.set_num_threads(max(min(idle, torch.get_num_threads()), 1) if width >= WIDE_FROM else 1)
