"""A trained model's answers, with any number of thoughts or with thoughts that were changed."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.curricula.batch import answer_batch, prompt_length
from lyot_ray.errors import InputError
from lyot_ray.evaluation.readouts import (
    ROWS_AT_ONCE,
    decoded_answers,
    readout_probabilities,
    scoring,
)
from lyot_ray.model.inputs import Inputs
from lyot_ray.model.plain import plain_states
from lyot_ray.tasks.files import TaskFile
from lyot_ray.tasks.graphs import ABSENT, Floats, Ints, Tasks


def usual_thoughts(model: TrainedModel, tasks: Tasks) -> Ints:
    """One a hop, or what the model's `c_thought` and `max_latent_stage` make of that."""
    layout = model.layout(int(tasks.depth.max()))
    return layout.final_stages(tasks) * layout.c_thought


def positions_needed(tasks: Tasks, thoughts: Ints) -> Ints:
    edges = (tasks.edges[..., 0] != ABSENT).sum(axis=1)
    return np.asarray(prompt_length(0) + 3 * edges + thoughts + 1)


def check_fits(model: TrainedModel, tasks: Tasks, thoughts: Ints) -> None:
    needed, limit = positions_needed(tasks, thoughts), model.shape.n_positions
    for index in np.flatnonzero(needed > limit)[:1]:
        raise InputError(
            f"record {index + 1} takes {needed[index]} positions with its thoughts, "
            f"and the model has {limit}"
        )


def answer_probabilities(model: TrainedModel, tasks: Tasks, thoughts: Ints) -> Floats:
    """[task, token]. A text model writes its own steps, and `thoughts` doesn't bind it."""
    check_fits(model, tasks, thoughts)
    found = np.empty((len(tasks), len(model.vocabulary)), np.float32)
    with scoring(model.gpt2):
        for rows, inputs in _alike(model, tasks, thoughts):
            if model.curriculum.decodes_freely:
                room = model.shape.n_positions - inputs.context.shape[1] - 2
                trained_depth = model.family.size().depth if model.family else 0
                most = min(max(trained_depth, int(thoughts[rows[0]])), room)
                found[rows] = decoded_answers(model.gpt2, inputs, model.vocabulary["[A]"], most)
            else:
                found[rows] = readout_probabilities(model.gpt2, inputs)[:, 0]
    return found


def chosen_thoughts(model: TrainedModel, given: TaskFile, thoughts: int | None = None) -> Ints:
    """That many for every task, or else a prompt's own, or else the usual."""
    if thoughts is None:
        return np.where(given.thoughts > 0, given.thoughts, usual_thoughts(model, given.tasks))
    if type(thoughts) not in (int, np.int64) or not 0 <= thoughts < model.shape.n_positions:
        most = model.shape.n_positions - 1
        raise InputError(f"the number of thoughts must be from 0 to {most}, not {thoughts!r}")
    if model.curriculum.decodes_freely:
        raise InputError(
            f"{model.name} writes its steps as text, so it takes no number of thoughts"
        )
    return np.full(len(given.tasks), thoughts)


def predictions(model: TrainedModel, given: TaskFile, thoughts: Ints) -> list[dict[str, Any]]:
    probabilities = answer_probabilities(model, given.tasks, thoughts)
    return [
        {
            "task": index + 1,
            "answer": model.vocabulary.spell(int(spread.argmax())),
            "probability": float(spread.max()),
            "target": str(given.tasks.target[index]),
            "thoughts": int(thoughts[index]),
        }
        for index, spread in enumerate(probabilities)
    ]


def final_states(model: TrainedModel, task: Tasks, thoughts: Ints) -> Tensor:
    """[slot, width] of one task: what is fed back as each thought, and last, the answer's state."""
    if model.curriculum.decodes_freely:
        raise InputError(f"{model.name} writes its steps as text, so it has no thoughts")
    check_fits(model, task, thoughts)
    ((_, inputs),) = _alike(model, task, thoughts)
    with torch.no_grad():  # a tensor from inference mode couldn't be used to fit a probe
        states = plain_states(model.gpt2, inputs)[0]
    return torch.cat([states[:-2], states[-1:]])


def answers_with_edit(model: TrainedModel, tasks: Tasks, edit: Callable[[Tensor], Tensor]) -> Ints:
    """The top tokens when the thoughts [row, slot, width] are replaced by an edit of them."""
    found = np.empty(len(tasks), np.int64)
    with scoring(model.gpt2):
        for rows, inputs in _alike(model, tasks, usual_thoughts(model, tasks)):
            states = plain_states(model.gpt2, inputs, edit(plain_states(model.gpt2, inputs)))
            found[rows] = torch.argmax(model.gpt2.lm_head(states[:, -1]), dim=1)
    return found


def _alike(model: TrainedModel, tasks: Tasks, thoughts: Ints) -> list[tuple[Ints, Inputs]]:
    """Batches of tasks with as many thoughts as each other, and their places among the tasks."""
    batches = []
    for count in np.unique(thoughts):
        alike = np.flatnonzero(thoughts == count)
        for rows in np.array_split(alike, -(-len(alike) // ROWS_AT_ONCE)):
            some = tasks[rows]
            some = replace(some, edges=some.edges[:, (some.edges[..., 0] != ABSENT).any(axis=0)])
            batch = answer_batch(
                some, thoughts[rows], model.vocabulary, model.curriculum.feeds_back
            )
            batches.append((rows, Inputs.of(batch)))
    return batches
