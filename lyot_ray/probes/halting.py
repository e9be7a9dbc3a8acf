"""Lets each task stop at the first thought that names a candidate with confidence."""

from numbers import Real

import numpy as np
import torch

from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.errors import InputError
from lyot_ray.evaluation.predicting import ROWS_AT_ONCE
from lyot_ray.probes.answers import states_and_thoughts
from lyot_ray.tasks.examples import Examples, Ints, NeedsAGraphError

CONFIDENCE = 0.9


def checked_confidence(halt: object) -> float | None:
    if isinstance(halt, bool):
        return CONFIDENCE if halt else None
    if not isinstance(halt, Real) or not 0.5 < float(halt) <= 1:
        raise InputError(f"the confidence to halt at must be over 0.5 and at most 1, not {halt!r}")
    return float(halt)


def check_halting(model: TrainedModel, tasks: Examples) -> None:
    if why := model.why_no_thoughts():
        raise InputError(f"{model.name} has no thought to halt at, as {why}")
    if model.method.generation_limits(model.usual_layout).steps is not None:
        raise InputError(f"{model.name} can't halt, as no thought of its own names an answer")
    if model.method.has_own_think():
        raise InputError(f"{model.name} can't halt, as its thoughts may depend on later ones")
    try:
        _ = tasks.graphs
    except NeedsAGraphError as error:
        raise InputError(f"halting stops at a candidate, so {error}") from None


@torch.no_grad()
def halted_answers(
    model: TrainedModel, tasks: Examples, most: int, confidence: float
) -> tuple[Ints, Ints]:
    """Each task's answer and the thoughts that it used. One that never halts answers after `most`.

    No thought depends on a later one, so running them all gives what stopping would.
    """
    parts = []
    for start in range(0, len(tasks), ROWS_AT_ONCE):
        some = tasks[start : start + ROWS_AT_ONCE]
        states, _ = states_and_thoughts(model, some, np.full(len(some), most))
        parts.append(model.model.logits(states.to(model.device)).softmax(dim=-1).max(dim=-1))
    probability, token = (torch.cat(each).cpu().numpy() for each in zip(*parts, strict=True))
    halts = (probability >= confidence) & (
        token[..., None] == tasks.graphs.candidates[:, None]
    ).any(axis=2)
    halts[:, -1] = True
    first = halts.argmax(axis=1)
    return token[np.arange(len(tasks)), first, None], np.minimum(first + 1, most)
