"""A trained model's answers, with any number of thoughts or with thoughts that were changed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.config.thoughts import Hidden
from lyot_ray.errors import InputError, warn
from lyot_ray.evaluation.readouts import alike_in_length, read_rows
from lyot_ray.methods.batch import Batch, Predictions
from lyot_ray.model.feedback import FeedsBack
from lyot_ray.model.inputs import Inputs
from lyot_ray.tasks.examples import Examples, Ints
from lyot_ray.tasks.files import TaskFile

Patch = Mapping[int, Tensor]
"""[task, width] vectors to feed back in place of the thoughts of those numbers, counted from 1."""


def usual_thoughts(model: TrainedModel, tasks: Examples) -> Ints:
    """One a hop, or what the model's curriculum, `c_thought` and `max_latent_stage` give."""
    layout = model.layout(tasks.max_lengths)
    return model.curriculum.thought_counts(tasks, layout.last_stage, layout)


def warn_of_too_few(model: TrainedModel, tasks: Examples) -> None:
    """A budget that was fixed in training doesn't grow with a task."""
    layout, depth = model.layout_reaching(tasks.max_lengths), tasks.depth.max()
    needed = model.curriculum.thought_counts(tasks, layout.last_stage, layout).max()
    if needed > (given := usual_thoughts(model, tasks).max()):
        warn(
            f"the model gets the {given} thought(s) that it trained with, and a task of depth "
            f"{depth} takes {needed}: give it more, as with `lyot eval --thoughts {needed}`"
        )


def warn_of_cut_texts(model: TrainedModel, tasks: Examples, written: Ints) -> None:
    if count := int(np.sum(tasks.flaws(written).get("cut", 0))):
        most = model.shape.max_new_tokens
        limit = f"model.max_new_tokens={most}" if most else "the length of its longest text"
        warn(
            f"{count:,} of {len(tasks):,} texts were cut off at {limit} or at the model's last "
            "position, and count as wrong"
        )


def check_fits(model: TrainedModel, tasks: Examples, thoughts: Ints) -> None:
    needed, limit = model.positions_needed(tasks, thoughts), model.shape.n_positions
    for index in np.flatnonzero(needed > limit)[:1]:
        raise InputError(
            f"record {index + 1} takes {needed[index]} positions with its thoughts, "
            f"and the model has {limit}"
        )


def ask(
    model: TrainedModel, tasks: Examples, thoughts: Ints, patch: Patch | None = None, **how: bool
) -> Predictions:
    """A text model writes its own steps, and `thoughts` doesn't bind it. `how` is `read_rows`'s."""
    check_fits(model, tasks, thoughts)
    batches = _alike(model, tasks, thoughts)
    parts = [
        read_rows(model.backbone, _feedback(model, patch, rows), batch, **how)
        for rows, batch in batches
    ]
    order = np.concatenate([rows for rows, _ in batches]).argsort()
    return Predictions.joined(parts).rows(order)


def chosen_thoughts(model: TrainedModel, given: TaskFile, thoughts: int | None = None) -> Ints:
    """That many for every task, or else a prompt's own, or else the usual."""
    if thoughts is None:
        if not given.thoughts.all():
            warn_of_too_few(model, given.tasks[given.thoughts == 0])
        return np.where(given.thoughts > 0, given.thoughts, usual_thoughts(model, given.tasks))
    if type(thoughts) not in (int, np.int64) or not 0 <= thoughts < model.shape.n_positions:
        most = model.shape.n_positions - 1
        raise InputError(f"the number of thoughts must be from 0 to {most}, not {thoughts!r}")
    if why := model.why_no_thoughts():
        raise InputError(f"{model.name} takes no number of thoughts, as {why}")
    return np.full(len(given.tasks), thoughts)


def predictions(model: TrainedModel, given: TaskFile, thoughts: Ints) -> list[dict[str, Any]]:
    found, targets = ask(model, given.tasks, thoughts), given.tasks.table()["answer"]
    is_right, transcripts = (
        given.tasks.is_right(found.answer),
        given.tasks.transcripts(found.answer),
    )
    warn_of_cut_texts(model, given.tasks, found.answer)
    return [
        {
            "task": index + 1,
            "answer": model.vocabulary.text(found.answer[index]),
            "probability": float(found.confidence[index]),
            "target": target,
            "thoughts": int(thoughts[index]),
            "correct": None if target is None else bool(is_right[index]),
            **{name: own[index] for name, own in transcripts.items() if own[index] is not None},
        }
        for index, target in enumerate(targets)
    ]


@torch.no_grad()  # a tensor from inference mode couldn't be used to fit a probe
def states_and_thoughts(
    model: TrainedModel, tasks: Examples, thoughts: Ints, patch: Patch | None = None
) -> tuple[Tensor, Tensor]:
    """The hidden state behind each thought and then the answer's, and what is fed back.

    Both are [task, thought, width], with NaN where a task has fewer thoughts than the most.
    """
    if why := model.why_no_thoughts():
        raise InputError(f"{model.name} has no thoughts, as {why}")
    check_fits(model, tasks, thoughts)
    shape = len(tasks), int(thoughts.max()) + 1, model.shape.n_embd
    behind, fed_back = torch.full((2, *shape), torch.nan)
    first = len(model.usual_layout.special_tokens.before)
    for rows, question in _alike(model, tasks, thoughts):
        feedback, count = _feedback(model, patch, rows), thoughts[rows[0]]
        inputs = Inputs.of(question)
        states = model.backbone.plain_states(inputs, None, feedback)
        behind[rows, :count] = fed_back[rows, :count] = states[:, first : first + count]
        behind[rows, -1] = states[:, -1]
        for start, _ in inputs.passes[1:]:
            fed_back[rows, start - 1 - first] = feedback(states[:, start - 1], inputs, start - 1)
    if type(model.thought) is Hidden:  # a thought is its state, so the lens should show a patch
        behind[:, :-1] = fed_back[:, :-1]
    return behind, fed_back[:, :-1]


def checked_patch(model: TrainedModel, patch: object, thoughts: Ints) -> Patch:
    """A user's `{k: vector}`, where a vector is one for all the tasks, or has a row for each."""
    if not isinstance(patch, Mapping | None):
        raise InputError(f"patch is a dict of vectors by thought, not a {type(patch).__name__}")
    if patch and (why := model.why_no_patch()):
        raise InputError(f"{model.name} has no thought to patch, as {why}")
    checked, width, most = {}, model.shape.n_embd, int(thoughts.min())
    for number, vector in (patch or {}).items():
        if type(number) not in (int, np.int64) or not 1 <= number <= most:
            raise InputError(
                f"patch names thought {number!r}, but thoughts count from 1, "
                f"and {'one of these prompts' if len(thoughts) > 1 else 'the prompt'} has {most}"
            )
        try:
            rows = torch.as_tensor(vector).detach().to("cpu", model.backbone.dtype)
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"the patch of thought {number} isn't a vector of numbers") from None
        if rows.shape not in ((width,), (len(thoughts), width)):
            wanted = f"[{width}] or [{len(thoughts)}, {width}]"
            raise InputError(f"the patch of thought {number} is {list(rows.shape)}, not {wanted}")
        if not rows.isfinite().all():
            raise InputError(f"the patch of thought {number} holds a NaN or an infinity")
        checked[int(number)] = rows.expand(len(thoughts), width)
    return checked


def _feedback(model: TrainedModel, patch: Patch | None, rows: Ints) -> FeedsBack:
    if not patch:
        return model.feedback

    def patched(hidden: Tensor, inputs: Inputs, slot: int) -> Tensor:
        number = slot + 1 - marks
        return patch[number][rows] if number in patch else model.feedback(hidden, inputs, slot)

    marks = len(model.usual_layout.special_tokens.before)
    return patched


def _alike(model: TrainedModel, tasks: Examples, thoughts: Ints) -> list[tuple[Ints, Batch]]:
    """Batches of tasks with as many thoughts as each other, and their places among the tasks."""
    batches, layout = [], model.layout(tasks.max_lengths)
    for count in np.unique(thoughts):
        alike = np.flatnonzero(thoughts == count)
        for group in alike_in_length(tasks.prompt_lengths[alike], model.backbone.rows_at_once):
            rows = alike[group]
            question = model.curriculum.question(tasks[rows].trimmed(), thoughts[rows], layout)
            batches.append((rows, question))
    return batches
