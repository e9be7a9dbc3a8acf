"""A trained model's answers, with any number of thoughts or with thoughts that were changed."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.errors import InputError, warn
from lyot_ray.evaluation.predicting import (
    alike_in_length,
    check_positions,
    generations,
    predict,
    scoring,
)
from lyot_ray.evaluation.timing import Timing
from lyot_ray.methods.batch import ONE_TOKEN, Batch
from lyot_ray.methods.predictions import Predictions
from lyot_ray.probes.sampling import GREEDY, Sampling
from lyot_ray.tasks.examples import Bools, Examples, Ints
from lyot_ray.tasks.files import TaskFile

Patch = Mapping[int, Tensor]
"""[task, width] vectors to feed back in place of the thoughts of those numbers, counted from 1."""
SECONDS_BEFORE_PROGRESS, SECONDS_BETWEEN_LOGS = 3, 30


def usual_thoughts(model: TrainedModel, tasks: Examples) -> Ints:
    """The most thoughts that the model's method and settings give each task."""
    layout = model.layout(tasks.max_lengths)
    return model.method.thought_counts(tasks, layout.last_stage, layout)


def warn_of_too_few(model: TrainedModel, tasks: Examples) -> None:
    """A budget that was fixed in training doesn't grow with a task."""
    layout, depth = model.layout_reaching(tasks.max_lengths), tasks.depth.max()
    needed = model.method.thought_counts(tasks, layout.last_stage, layout).max()
    if needed > (given := usual_thoughts(model, tasks).max()):
        warn(
            f"the model gets the {given} thought(s) that it trained with, and a task of depth "
            f"{depth} takes {needed}: give it more, as with `lyot eval --thoughts {needed}`"
        )


def warn_of_cut_texts(model: TrainedModel, tasks: Examples, written: Ints) -> None:
    if model.shape.last_number:  # such a model isn't expected to end
        return
    if count := int(np.sum(tasks.flaws(written).get("cut", 0))):
        most = model.shape.max_new_tokens
        limit = f"model.max_new_tokens={most}" if most else "the length of its longest text"
        warn(
            f"{count:,} of {len(tasks):,} texts were cut off at {limit} or at the model's last "
            "position, and count as wrong"
        )


def check_fits(model: TrainedModel, tasks: Examples, thoughts: Ints) -> None:
    check_positions(model.positions_needed(tasks, thoughts), model.shape.n_positions)


def ask(
    model: TrainedModel,
    tasks: Examples,
    thoughts: Ints,
    patch: Patch | None = None,
    *,
    with_probabilities: bool = False,
    sampling: Sampling = GREEDY,
    timing: Timing | None = None,
) -> Predictions:
    """A row for each sample of each task. A model that writes its steps has no `thoughts`."""
    groups, parts, samples = [], [], sampling.samples
    with _progress(len(tasks) * samples, timing or Timing()) as timing:
        for rows, prompts in _prompt_batches(model, tasks, thoughts, patch, samples):
            groups.append((rows[:, None] * samples + np.arange(samples)).ravel())
            batch = prompts.sampled(samples, sampling.temperature)
            parts.append(
                predict(model.model, batch, with_probabilities=with_probabilities, timing=timing)
            )
    found = Predictions.joined(parts, groups)
    used = model.method.thoughts_used(found.thoughts, thoughts.repeat(samples), model.usual_layout)
    return found._replace(thoughts=used)


@contextmanager
def _progress(answers: int, timing: Timing) -> Iterator[Timing]:
    """A bar on standard error, once the work has proved long. In a log it is drawn seldom."""
    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    pace = {"mininterval": 0.2 if is_watched else SECONDS_BETWEEN_LOGS, "miniters": 1}
    with tqdm(
        total=answers, unit=" answers", delay=SECONDS_BEFORE_PROGRESS, leave=False, **pace
    ) as bar:
        timing.on_rows = bar.update
        yield timing


def chosen_thoughts(model: TrainedModel, given: TaskFile, thoughts: int | None = None) -> Ints:
    """The number given for every task, or else a prompt's own, or else the usual one."""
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
    is_right = given.tasks.is_right(found.answer)
    writes_more = model.method.generation_limits(model.usual_layout).steps is not None
    transcripts: dict[str, list[Any]] = {
        "text": list(map(model.vocabulary.transcript, found.written.tolist())),
        "tokens": found.tokens.tolist(),
        "passes": found.passes.tolist(),
    }
    warn_of_cut_texts(model, given.tasks, found.answer)
    return [
        {
            "task": index + 1,
            "answer": model.vocabulary.text(found.answer[index]),
            "probability": float(found.confidence[index]),
            "target": target,
            "thoughts": int(found.thoughts[index]),
            "correct": None if target is None else bool(is_right[index]),
            **{name: own[index] for name, own in transcripts.items() if writes_more},
        }
        for index, target in enumerate(targets)
    ]


def states_and_thoughts(
    model: TrainedModel, tasks: Examples, thoughts: Ints, patch: Patch | None = None
) -> tuple[Tensor, Tensor]:
    """The hidden state behind each thought and then the answer's, and what is fed back.

    Both are [task, thought, width], with NaN where a task has fewer thoughts than the most.
    """
    if why := model.why_no_thoughts():
        raise InputError(f"{model.name} has no thoughts, as {why}")
    shape = len(tasks), int(thoughts.max()) + 1, model.shape.n_embd
    behind, fed_back = torch.full((2, *shape), torch.nan)
    # Where a thought is its state, the lens should show a patch.
    shows_patch = model.thought.is_hidden_state() and not model.method.has_own_inference()
    for group, batch in _prompt_batches(model, tasks, thoughts, patch):
        if not model.method.has_own_inference():  # so what it writes changes no thought
            batch = replace(batch, max_new_tokens=ONE_TOKEN)
        for part, found in generations(model.model, batch):
            rows, vectors, states = group[part], found.thoughts, found.thought_states
            if _feeds_nothing_back(model):
                first = len(model.usual_layout.special_tokens.before)
                vectors = states = found.states[:, first : first + thoughts[rows[0]]]
            else:
                skipped = ~found.thought_mask[..., None]
                vectors, states = (x.masked_fill(skipped, torch.nan) for x in (vectors, states))
            fed_back[rows, : vectors.shape[1]] = vectors.to(fed_back)
            behind[rows, : vectors.shape[1]] = (vectors if shows_patch else states).to(behind)
            behind[rows, -1] = found.state.to(behind)
    return behind, fed_back[:, :-1]


def explanations(model: TrainedModel, tasks: Examples, thoughts: Ints) -> list[list[str]] | None:
    """What each thought of each task says, if the method has a way to tell."""
    if not model.method.can_explain():
        return None
    found = []
    for own in states_and_thoughts(model, tasks, thoughts)[1]:
        with scoring(model.model):
            tokens = model.method.explain(model.model, own[~own[:, 0].isnan()].to(model.device))
        found.append([model.vocabulary.whole_text(each).strip() for each in tokens.tolist()])
    return found


def has_thought(thoughts: Tensor) -> Bools:
    """[task, thought]: which of the thoughts from `states_and_thoughts` each task had."""
    return np.asarray(~thoughts[..., 0].isnan())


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


def _feeds_nothing_back(model: TrainedModel) -> bool:
    return model.method.why_no_feedback(model.usual_layout) is not None


def _prompt_batches(
    model: TrainedModel, tasks: Examples, thoughts: Ints, patch: Patch | None, samples: int = 1
) -> Iterator[tuple[Ints, Batch]]:
    """Batches of tasks with as many thoughts as each other, and their places among the tasks."""
    check_fits(model, tasks, thoughts)
    layout = model.layout(tasks.max_lengths)
    for count in np.unique(thoughts):
        alike = np.flatnonzero(thoughts == count)
        for group in alike_in_length(
            tasks.prompt_lengths[alike], tasks.is_ragged, model.shape, samples
        ):
            rows = alike[group]
            batch = model.method.prompt_batch(tasks[rows].trimmed(), thoughts[rows], layout)
            own = {number: vectors[rows] for number, vectors in (patch or {}).items()}
            yield rows, replace(batch, patch=own)
