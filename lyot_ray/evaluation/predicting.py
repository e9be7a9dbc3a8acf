"""Asks a model through its method's own `predict`. All scores, answers and probes come this way."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lyot_ray.errors import InputError, warn
from lyot_ray.evaluation.timing import Timing
from lyot_ray.methods.batch import ONE_TOKEN, Batch
from lyot_ray.methods.predictions import Predictions
from lyot_ray.model.config import ModelConfig
from lyot_ray.model.decoding import Generation
from lyot_ray.model.latent import SAMPLE_STRIDE, LatentModel, generator_of
from lyot_ray.model.products import fast_products
from lyot_ray.settings import is_ours
from lyot_ray.tasks.examples import Ints

ROWS_AT_ONCE, RAGGED_ROWS_AT_ONCE = 256, 128
RAGGED_TOKENS_AT_ONCE = 16_384
"""Long prompts run fewer at a time, as each of their tokens has keys and values."""
STATES_AT_ONCE = 256
"""How many states get logits at a time, over a large vocabulary."""


CHECKED_ROWS, TOLERANCE = 4, 0.02
MIXES_ROWS = (
    "answers a prompt otherwise in a batch than alone: give `add` a mask for the rows that have "
    "stopped, and take no mean over the rows"
)


class Part(NamedTuple):
    """Some rows of a batch, and what the model wrote for them."""

    rows: Ints
    generation: Generation


def predict(
    model: LatentModel,
    batch: Batch,
    *,
    with_probabilities: bool = False,
    timing: Timing | None = None,
) -> Predictions:
    """`with_probabilities` asks for the answer's first token's, even over a large vocabulary."""
    rows, found = [], []
    with scoring(model):
        if timing and batch.is_ragged:  # choosing a first back end takes a trial, which is no cost
            model.backend(batch[:1].to(model.device))
        started = time.perf_counter()
        for part in generations(model, batch):
            rows.append(part.rows)
            with fast_products(model.shape, model.device):
                own = _predictions(model, batch[part.rows], part.generation, with_probabilities)
            found.append(own)
            if timing:
                timing.add(len(part.rows), time.perf_counter() - started)
                started = time.perf_counter()
    return Predictions.joined(found, rows)


def generations(model: LatentModel, batch: Batch) -> Iterator[Part]:
    """Each prompt gets what it would get alone, with the same draws every time."""
    for rows in alike_in_length(batch.lengths, batch.is_ragged, model.shape):
        generation, has_drawn = generated(model, batch[rows])
        if not has_drawn and not depends_on_batch(model, batch[rows], generation):
            yield Part(rows, generation)
            continue
        if not has_drawn:
            warn(f"{type(model.method).__name__} {MIXES_ROWS}. So each prompt is now run alone")
        for row in rows[:, None]:
            sample, seed = divmod(int(batch[row].row_seeds()[0]), 1 << 32)
            seed += sample * SAMPLE_STRIDE
            yield Part(row, generated(model, batch[row], seed)[0])


def depends_on_batch(model: LatentModel, batch: Batch, together: Generation) -> bool:
    """Whether a few rows think otherwise alone. That may show only once a method is trained."""
    method = model.method
    if len(batch) == 1 or (is_ours(method.think) and is_ours(method.predict)):
        return False
    if is_ours(method.predict):  # so what it writes changes no thought
        batch = replace(batch, max_new_tokens=ONE_TOKEN)
    for row in np.unique(np.linspace(0, len(batch) - 1, CHECKED_ROWS).astype(int)):
        alone, _ = generated(model, batch[row : row + 1])
        error = (alone.state[0] - together.state[row]).norm() / alone.state[0].norm()
        if error > TOLERANCE or alone.thought_mask.sum() != together.thought_mask[row].sum():
            return True
    return False


def check_positions(needed: Ints, limit: int) -> None:
    if (needed > limit).any():
        index = int((needed > limit).argmax())
        raise InputError(
            f"record {index + 1} takes {needed[index]} positions with its thoughts, "
            f"and the model has {limit}"
        )


def alike_in_length(
    lengths: Ints, is_ragged: bool, shape: ModelConfig, samples: int = 1
) -> list[Ints]:
    """Groups of rows to run at once. Only in a small one is a row padded to twice its length."""
    order, groups, start = lengths.argsort(kind="stable"), [], 0
    in_order = lengths[order]
    # So much padding has keys and values of half the weights' size, which another group would read.
    cheap_padding = shape.weights // (4 * shape.n_layer * shape.n_embd)
    while start < len(order):
        most = ROWS_AT_ONCE
        if is_ragged:
            most = min(RAGGED_ROWS_AT_ONCE, RAGGED_TOKENS_AT_ONCE // int(in_order[start]))
        own = in_order[start : start + max(most // samples, 1)]
        is_alike = own <= 2 * own[0]
        if is_ragged:
            padding = samples * (own * np.arange(1, len(own) + 1) - own.cumsum())
            is_alike |= padding <= cheap_padding
        stop = start + int(is_alike.sum())
        groups.append(np.sort(order[start:stop]))
        start = stop
    return groups


@contextmanager
def scoring(model: nn.Module) -> Iterator[None]:
    """Turns off dropout, teacher forcing and gradients."""
    was_training = model.training
    if torch.is_inference_mode_enabled() and not was_training:  # switching takes a millisecond
        yield
        return
    try:
        with torch.inference_mode():
            model.eval()
            yield
    finally:
        model.train(was_training)


def generated(model: LatentModel, batch: Batch, seed: int | None = None) -> tuple[Generation, bool]:
    """What the method writes, and whether it drew from torch's generators, which are put back."""
    generators = list({torch.default_generator, generator_of(model.device)})
    before = [each.get_state() for each in generators]
    try:
        if seed is not None:
            for generator in generators:
                generator.manual_seed(seed)
        with scoring(model), fast_products(model.shape, model.device):
            generation = model.method.predict(model, batch.trimmed().to(model.device))
        after = [each.get_state() for each in generators]
    finally:
        for generator, state in zip(generators, before, strict=True):
            generator.set_state(state)
    if not isinstance(generation, Generation) or len(generation) != len(batch):
        raise InputError(
            f"{type(model.method).__name__}.predict must return what `rollout.generate` does, "
            "with one row for each of the batch's"
        )
    return generation, not all(map(torch.equal, before, after))


def _predictions(
    model: LatentModel, batch: Batch, generation: Generation, with_probabilities: bool
) -> Predictions:
    written = generation.answer, generation.confidence, generation.thought_mask.sum(dim=1)
    answer, confidence, thoughts = map(_array, written)
    text, passes = _array(generation.tokens), _array(generation.passes)
    if not model.vocabulary.is_large:
        states = _label_states(batch, generation, generation.answer_state)
        probabilities = _array(model.logits(states).softmax(dim=-1))
        found = Predictions.of(probabilities, batch.label, answer, confidence, thoughts)
        return found._replace(written=text, passes=passes)
    first_token = np.zeros((len(batch), 1, 0), np.float32)
    if with_probabilities:
        first_token = _array(model.logits(generation.answer_state[:, None]).softmax(dim=-1))
    top, of_label = _at_labels(model, batch, generation)
    return Predictions(first_token, answer, confidence, top, of_label, thoughts, text, passes)


def _label_states(batch: Batch, generation: Generation, last: Tensor) -> Tensor:
    """[row, label, width]. Only the method knows where the last label lies, so that is given."""
    earlier = generation.states[
        np.arange(len(batch))[:, None], batch.label_positions[:, :-1].copy()
    ]
    return torch.cat([earlier, last[:, None]], dim=1)


def _at_labels(model: LatentModel, batch: Batch, generation: Generation) -> tuple[Ints, np.ndarray]:
    """Each label's likeliest token and its own probability. A repeated label is computed once."""
    is_new = np.diff(batch.label_positions, axis=1, prepend=-1) != 0
    row, label = np.nonzero(is_new)
    positions = batch.label_positions[row, label]
    is_last = torch.as_tensor(positions == batch.ends[row], device=model.device)[:, None]
    states = torch.where(is_last, generation.state[row], generation.states[row, positions])
    tokens = torch.as_tensor(batch.label[row, label].clip(min=0)[:, None], device=model.device)
    top, of_label = [], []
    for some, own in zip(states.split(STATES_AT_ONCE), tokens.split(STATES_AT_ONCE), strict=True):
        probabilities = model.logits(some).softmax(dim=1)
        top.append(probabilities.argmax(dim=1))
        of_label.append(probabilities.gather(1, own)[:, 0])
    place = is_new.cumsum().reshape(is_new.shape) - 1
    return _array(torch.cat(top))[place], _array(torch.cat(of_label))[place]


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()
