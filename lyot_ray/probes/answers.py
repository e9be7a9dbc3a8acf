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
    """One a hop, or what the model's curriculum, `c_thought` and `max_latent_stage` give."""
    layout = model.layout(int(tasks.depth.max()))
    return model.curriculum.thought_counts(tasks, layout.last_stage, layout)


def positions_needed(model: TrainedModel, tasks: Tasks, thoughts: Ints) -> Ints:
    edges = (tasks.edges[..., 0] != ABSENT).sum(axis=1)
    return np.asarray(prompt_length(0) + 3 * edges + thoughts + model.curriculum.marks_answer)


def check_fits(model: TrainedModel, tasks: Tasks, thoughts: Ints) -> None:
    needed, limit = positions_needed(model, tasks, thoughts), model.shape.n_positions
    for index in np.flatnonzero(needed > limit)[:1]:
        raise InputError(
            f"record {index + 1} takes {needed[index]} positions with its thoughts, "
            f"and the model has {limit}"
        )


def answer_probabilities(model: TrainedModel, tasks: Tasks, thoughts: Ints) -> Floats:
    """[task, token]. A text model writes its own steps, and `thoughts` doesn't bind it."""
    check_fits(model, tasks, thoughts)
    found, feedback = np.empty((len(tasks), len(model.vocabulary)), np.float32), model.feedback
    with scoring(model.gpt2):
        for rows, inputs in _alike(model, tasks, thoughts):
            if model.curriculum.decodes_freely:
                room = model.shape.n_positions - inputs.context.shape[1] - 2
                trained_depth = model.family.size().depth if model.family else 0
                most = min(max(trained_depth, int(thoughts[rows[0]])), room)
                found[rows] = decoded_answers(model.gpt2, inputs, model.vocabulary["[A]"], most)
            else:
                found[rows] = readout_probabilities(model.gpt2, inputs, feedback)[:, 0]
    return found


def top_tokens(model: TrainedModel, tasks: Tasks, thoughts: Ints) -> Ints:
    return np.asarray(answer_probabilities(model, tasks, thoughts).argmax(axis=1))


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
    """[slot, width] of one task: the hidden state behind each thought, and last, the answer's."""
    states, _ = _states_and_thoughts(model, _alone(model, task, thoughts))
    return torch.cat([states[0, : thoughts[0]], states[0, -1:]])


def fed_back(model: TrainedModel, task: Tasks, thoughts: Ints) -> Tensor:
    """[thought, width] of one task."""
    return _states_and_thoughts(model, _alone(model, task, thoughts))[1][0, : thoughts[0]]


def answers_with_edit(model: TrainedModel, tasks: Tasks, edit: Callable[[Tensor], Tensor]) -> Ints:
    """The top tokens when the thoughts [row, slot, width] are replaced by an edit of them."""

    def answer_state(inputs: Inputs) -> Tensor:
        edited = edit(_states_and_thoughts(model, inputs)[1])
        return plain_states(model.gpt2, inputs, None, lambda _, __, slot: edited[:, slot])[:, -1]

    found = np.empty(len(tasks), np.int64)
    with scoring(model.gpt2):
        for rows, inputs in _alike(model, tasks, usual_thoughts(model, tasks)):
            found[rows] = torch.argmax(model.gpt2.lm_head(answer_state(inputs)), dim=1)
    return found


def _alone(model: TrainedModel, task: Tasks, thoughts: Ints) -> Inputs:
    if model.curriculum.decodes_freely:
        raise InputError(f"{model.name} writes its steps as text, so it has no thoughts")
    check_fits(model, task, thoughts)
    ((_, inputs),) = _alike(model, task, thoughts)
    return inputs


@torch.no_grad()  # a tensor from inference mode couldn't be used to fit a probe
def _states_and_thoughts(model: TrainedModel, inputs: Inputs) -> tuple[Tensor, Tensor]:
    """Both are [row, slot, width]. A slot's thought is the input of the next."""
    feedback = model.feedback
    states = plain_states(model.gpt2, inputs, None, feedback)
    thoughts = states.clone()
    if feedback:
        for start, _ in inputs.passes[1:]:
            thoughts[:, start - 1] = feedback(states[:, start - 1], inputs, start - 1)
    return states, thoughts


def _alike(model: TrainedModel, tasks: Tasks, thoughts: Ints) -> list[tuple[Ints, Inputs]]:
    """Batches of tasks with as many thoughts as each other, and their places among the tasks."""
    batches = []
    for count in np.unique(thoughts):
        alike = np.flatnonzero(thoughts == count)
        for rows in np.array_split(alike, -(-len(alike) // ROWS_AT_ONCE)):
            some = tasks[rows]
            some = replace(some, edges=some.edges[:, (some.edges[..., 0] != ABSENT).any(axis=0)])
            kind = model.curriculum.feeds_back, model.curriculum.marks_answer
            batch = answer_batch(some, thoughts[rows], model.vocabulary, *kind)
            batches.append((rows, Inputs.of(batch)))
    return batches
