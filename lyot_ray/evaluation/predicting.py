"""Asks a model through its method's own `predict`. All scores, answers and probes come this way."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lyot_ray.errors import InputError
from lyot_ray.methods.batch import Batch
from lyot_ray.methods.predictions import Predictions
from lyot_ray.model.decoding import Generation
from lyot_ray.model.latent import LatentModel, generator_of
from lyot_ray.tasks.examples import Ints

ROWS_AT_ONCE, RAGGED_ROWS_AT_ONCE = 256, 64
STATES_AT_ONCE = 256
"""How many states get logits at a time, over a large vocabulary."""


class Part(NamedTuple):
    """Some rows of a batch, and what the model wrote for them."""

    rows: Ints
    generation: Generation


def predict(model: LatentModel, batch: Batch, *, with_probabilities: bool = False) -> Predictions:
    """`with_probabilities` asks for the answer's first token's, even over a large vocabulary."""
    rows, found = [], []
    with scoring(model):
        for part in generations(model, batch):
            rows.append(part.rows)
            found.append(_predictions(model, batch[part.rows], part.generation, with_probabilities))
    return Predictions.joined(found, rows)


def generations(model: LatentModel, batch: Batch) -> Iterator[Part]:
    """If the method draws at random, each prompt runs alone, and always gets the same draws."""
    for rows in alike_in_length(batch.lengths, batch.is_ragged):
        generation, has_drawn = _generated(model, batch[rows])
        if not has_drawn:
            yield Part(rows, generation)
            continue
        for row in rows[:, None]:
            seed = zlib.crc32(repr(batch[row].prompt_lists()).encode())
            yield Part(row, _generated(model, batch[row], seed)[0])


def alike_in_length(lengths: Ints, is_ragged: bool) -> list[Ints]:
    """Groups of rows to run at once, in none of which a row is padded to over twice its length."""
    most = RAGGED_ROWS_AT_ONCE if is_ragged else ROWS_AT_ONCE
    order, groups, start = lengths.argsort(kind="stable"), [], 0
    in_order = lengths[order]
    while start < len(order):
        stop = min(start + most, int(np.searchsorted(in_order, 2 * in_order[start], "right")))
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


def _generated(
    model: LatentModel, batch: Batch, seed: int | None = None
) -> tuple[Generation, bool]:
    """What the method writes, and whether it drew from torch's generators, which are put back."""
    generators = list({torch.default_generator, generator_of(model.device)})
    before = [each.get_state() for each in generators]
    try:
        if seed is not None:
            for generator in generators:
                generator.manual_seed(seed)
        with scoring(model):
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
    if not model.vocabulary.is_large:
        states = _label_states(batch, generation, generation.answer_state)
        probabilities = _array(model.logits(states).softmax(dim=-1))
        return Predictions.of(probabilities, batch.label, answer, confidence, thoughts)
    first_token = np.zeros((len(batch), 1, 0), np.float32)
    if with_probabilities:
        first_token = _array(model.logits(generation.answer_state[:, None]).softmax(dim=-1))
    top, of_label = _at_labels(model, batch, generation)
    return Predictions(first_token, answer, confidence, top, of_label, thoughts)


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
