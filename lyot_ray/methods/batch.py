"""Examples as tokens, with the places where a model is read and what is right there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from lyot_ray.tasks.examples import Bools, Examples, Floats, Ints

ARRAYS = ("context", "padding", "tail", "is_thought", "readout", "label", "valid")
THOUGHT, PAUSE, MARKER = "a hidden state", "<|latent|>", "[A]"


class Room(NamedTuple):
    """The most tokens that a model may write, from a question's last readout on."""

    steps: int | None = None
    """Before its `[A]`, which it is given if it is late. With None, it answers at once."""
    answer: int = 1

    @property
    def tokens(self) -> int:
        return self.answer + (0 if self.steps is None else self.steps + 1)


ONE_TOKEN = Room()


@dataclass(frozen=True)
class Batch:
    """Rows of any length and depth. A row reads `context`, then `tail`.

    The tail starts with the prompt's last token, so every readout lies in it. A shallow row's
    tail ends in filler, which nothing before it can see.
    """

    context: Ints  # [row, token], padded on the left
    padding: Ints  # [row]: how many tokens of the context are padding
    tail: Ints  # [row, slot]
    is_thought: Bools  # [row, slot]: the input is the hidden state of the slot before
    readout: Ints  # [row, stage]: the slot whose output answers the stage
    label: Ints  # [row, stage]: one valid token, drawn evenly
    valid: Bools  # [row, stage, token], with no tokens in a pretrained model's vocabulary
    room: Room = ONE_TOKEN
    further: tuple[tuple["Batch", Floats], ...] = ()
    """The same examples in other rows that train beside these, with their readouts' weights."""

    def __len__(self) -> int:
        return len(self.tail)

    def __getitem__(self, rows: slice | Ints | Bools) -> Self:
        further = tuple((batch[rows], weights[rows]) for batch, weights in self.further)
        return replace(self, further=further, **{k: getattr(self, k)[rows] for k in ARRAYS})

    @property
    def lengths(self) -> Ints:
        """Each row's real tokens."""
        return np.asarray(self.context.shape[1] - self.padding + self.readout.max(axis=1) + 1)

    def trimmed(self) -> Self:
        """Without the padding, the filler and the repeated readouts that all its rows have."""
        spare, slots = self.padding.min(), self.readout.max() + 1
        is_new = (np.diff(self.readout, axis=1) != 0).any(axis=0)
        readouts = 2 + np.flatnonzero(is_new).max(initial=-1)
        return replace(
            self,
            context=self.context[:, spare:],
            padding=self.padding - spare,
            tail=self.tail[:, :slots],
            is_thought=self.is_thought[:, :slots],
            readout=self.readout[:, :readouts],
            label=self.label[:, :readouts],
            valid=self.valid[:, :readouts],
        )

    @property
    def prompts(self) -> list[list[int]]:
        tokens = np.concatenate([self.context, self.tail[:, :1]], axis=1).tolist()
        return [row[skip:] for row, skip in zip(tokens, self.padding, strict=True)]


class Predictions(NamedTuple):
    """What a model makes of a batch."""

    probabilities: Floats
    """[row, readout, token]. In place of the last readout, it has the answer's first token.

    A pretrained model has too many tokens to list: it gives none, or on request only that last.
    """
    answer: Ints
    """[row, token], up to any end token."""
    confidence: Floats
    """The probability of that whole answer."""
    top: Ints
    """[row, readout]: the likeliest token."""
    of_label: Floats
    """[row, readout]: the label's probability."""

    @classmethod
    def of(cls, spreads: Floats, label: Ints, answer: Ints, confidence: Floats) -> Self:
        of_label = np.take_along_axis(spreads, label[..., None], axis=2)[..., 0]
        return cls(spreads, answer, confidence, spreads.argmax(axis=2), of_label)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def rows(self, chosen: Ints | Bools) -> Self:
        return type(self)(*(each[chosen] for each in self))  # type: ignore[arg-type]


Reader = Callable[[Batch], Predictions]


@dataclass(frozen=True)
class SpecialTokens:
    """What follows a prompt, before the model writes: symbols around each thought's input."""

    before: tuple[str, ...] = ()
    thought: str | None = THOUGHT
    after: tuple[str, ...] = (MARKER,)

    def length(self, thoughts: Ints | int) -> Ints:
        return np.asarray(len(self.before) + thoughts * bool(self.thought) + len(self.after))

    def tokens(self, tasks: Examples, thoughts: Ints, slots: int) -> tuple[Ints, Ints, Ints, Bools]:
        """A batch's first four fields: each prompt, its cue, and then `[A]` as filler."""
        (prompt, padding), vocabulary = tasks.prompts(), tasks.vocabulary
        slot, first = np.arange(slots), 1 + len(self.before)
        end = first + thoughts[:, None] * bool(self.thought)
        thinks = (slot >= first) & (slot < end)
        tail = np.where(thinks, vocabulary[PAUSE], vocabulary[MARKER])
        for place, symbol in enumerate(self.before, 1):
            tail[:, slot == place] = vocabulary[symbol]
        for place, symbol in enumerate(self.after):
            tail[slot == end + place] = vocabulary[symbol]
        tail[:, 0] = prompt[:, -1]
        return prompt[:, :-1], padding, tail, thinks & (self.thought == THOUGHT)


NO_SPECIAL_TOKENS = SpecialTokens(thought=None, after=())
