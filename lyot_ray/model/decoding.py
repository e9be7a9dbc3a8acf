"""The one decoder: greedy or sampled text from a rollout, with its log-probabilities."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from lyot_ray.errors import InputError
from lyot_ray.methods.batch import MARKER, NewTokens
from lyot_ray.model.draws import TOKENS
from lyot_ray.tasks.examples import ABSENT
from lyot_ray.tasks.vocabulary import Vocabulary

if TYPE_CHECKING:
    from lyot_ray.model.rollout import Rollout


@dataclass(frozen=True)
class Generation:
    """What a model wrote, and how it came to. Indexing it chooses rows."""

    tokens: Tensor
    """[row, token], padded with -1."""
    log_probs: Tensor
    """[row, token], at the temperature of the draw. It is 0 for padding and for a given `[A]`."""
    is_chosen: Tensor
    """[row, token]: whether the model chose the token, which isn't so of those two."""
    answer: Tensor
    """[row, token]: the part of `tokens` that is marked, which of free text is all."""
    confidence: Tensor
    """[row]: the probability of the answer's tokens."""
    answer_state: Tensor
    """[row, width]: the state that predicted the answer's first token."""
    passes: Tensor
    """[row]: how many passes through the model it took, one after another, from the prompt on."""
    # The rollout's, from before the first token.
    state: Tensor
    states: Tensor
    thoughts: Tensor
    thought_mask: Tensor
    thought_states: Tensor

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, **{each.name: getattr(self, each.name)[rows] for each in fields(self)})


def decode(rollout: Rollout, max_new_tokens: int | None, temperature: float) -> Generation:
    """A row stops when its answer ends, after the most tokens, or at the model's last position."""
    if temperature < 0 or (max_new_tokens or 0) < 0:
        raise InputError("generate takes no negative temperature or max_new_tokens")
    model, limits = rollout.model, rollout.batch.max_new_tokens
    if max_new_tokens is None:
        max_new_tokens = model.most_new_tokens(limits)
    rollout.finish_suffix()
    state = answer_state = rollout.state
    before = state, rollout.states, rollout.thoughts, rollout.thought_mask, rollout.thought_states

    answers = _Answers(model.vocabulary, limits, state)
    is_writing = torch.ones_like(answers.starts, dtype=torch.bool)
    is_given = torch.zeros_like(is_writing)
    tokens, log_probs = [answers.starts[:, None][:, :0]], [state[:, :0]]
    log_confidence = state.new_zeros(len(state))
    chances = None
    if temperature:
        chances = torch.from_numpy(rollout.draws.take(TOKENS, (max_new_tokens,))).to(state.device)
    for place in range(max_new_tokens):
        if place:
            state = rollout.state
            is_first = (answers.starts == place) & is_writing
            answer_state = torch.where(is_first[:, None], state, answer_state)
            log_confidence = log_confidence.masked_fill(is_first, 0)
        token, log_prob = _next_tokens(
            rollout, state, is_writing, temperature, None if chances is None else chances[:, place]
        )
        if (is_late := answers.are_late(place)) is not None:
            is_given = is_late & is_writing
            token = token.masked_fill(is_given, model.vocabulary[MARKER])
            log_prob = log_prob.masked_fill(is_late, 0)
        tokens.append(token[:, None])
        log_probs.append(log_prob[:, None])
        log_confidence = log_confidence + log_prob

        is_writing = is_writing & ~answers.end_with(token, place)
        if (has_room := rollout.has_room(1)) is not None:
            is_writing &= has_room
        rollout.write(token, None if is_writing.all() else is_writing)
        if not is_writing.any():
            break

    written, log_prob = torch.cat(tokens, dim=1), torch.cat(log_probs, dim=1)
    is_chosen, confidence = written >= 0, log_confidence.exp()
    if limits.steps is not None and limits.steps < written.shape[1]:
        is_chosen[:, limits.steps] &= ~is_given
    answer = answers.part_of(written)
    return Generation(
        written, log_prob, is_chosen, answer, confidence, answer_state, rollout.passes, *before
    )


def _next_tokens(
    rollout: Rollout, state: Tensor, is_writing: Tensor, temperature: float, chances: Tensor | None
) -> tuple[Tensor, Tensor]:
    """A token and its log-probability for each row that is writing. The others get no logits."""
    (rows,) = is_writing.nonzero(as_tuple=True)
    logits = rollout.logits(state[rows])
    if chances is not None:
        logits = logits / temperature
        below = logits.detach().softmax(dim=1).double().cumsum(dim=1)
        chosen = torch.searchsorted(below, chances[rows, None] * below[:, -1:], right=True)
    else:
        chosen = logits.argmax(dim=1, keepdim=True)
    log_prob = logits.gather(1, chosen)[:, 0] - logits.logsumexp(dim=1)
    token = rows.new_full((len(state),), ABSENT).index_put((rows,), chosen[:, 0])
    return token, log_prob.new_zeros(len(state)).index_put((rows,), log_prob)


class _Answers:
    """Where each row's answer starts and ends.

    In free text, it follows the last `[A]`, and the end token ends a text anywhere. Among a task's
    own words, it follows the first `[A]`, which a row is given once its steps are too long.
    """

    def __init__(self, vocabulary: Vocabulary, limits: NewTokens, state: Tensor) -> None:
        self.marker, self.end = vocabulary.end_of_marker, vocabulary["<eos>"]
        self.is_free, self.limits = vocabulary.has_tokenizer, limits
        self.starts = torch.zeros(len(state), dtype=torch.long, device=state.device)
        self.have_begun = torch.full_like(self.starts, limits.steps is None, dtype=torch.bool)

    def are_late(self, place: int) -> Tensor | None:
        """The rows that must write `[A]` at that place, or None if no row can be late there."""
        return None if self.is_free or place != self.limits.steps else ~self.have_begun

    def end_with(self, token: Tensor, place: int) -> Tensor:
        """Notes each row's token at that place, and returns the rows whose text it ends."""
        ends, begins = token == self.end, token == self.marker
        if not self.is_free:
            is_whole = place + 1 - self.starts == self.limits.answer
            ends, begins = (ends | is_whole) & self.have_begun, begins & ~self.have_begun
        self.starts = self.starts.masked_fill(begins, place + 1)
        self.have_begun = self.have_begun | begins
        return ends

    def part_of(self, written: Tensor) -> Tensor:
        padded = torch.nn.functional.pad(written, (0, self.limits.answer), value=ABSENT)
        if self.is_free:
            return padded[:, : max(written.shape[1], 1)]
        places = self.starts[:, None] + torch.arange(self.limits.answer, device=written.device)
        return padded.gather(1, places).masked_fill(~self.have_begun[:, None], ABSENT)
