"""Tasks as tokens, with the places where each stage is read and what is right there."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from lyot_ray.tasks.graphs import ABSENT, Bools, Ints, Tasks
from lyot_ray.tasks.vocabulary import Vocabulary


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
    valid: Bools  # [row, stage, token]

    def __len__(self) -> int:
        return len(self.tail)

    def __getitem__(self, rows: slice | Ints | Bools) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def prompts(self) -> tuple[Ints, Ints]:
        return np.concatenate([self.context, self.tail[:, :1]], axis=1), self.padding


def prompt_length(edges: int) -> int:
    return 3 * edges + 5


def prompts(tasks: Tasks, vocabulary: Vocabulary) -> tuple[Ints, Ints]:
    """`<eos> u v | ... | u v [Q] c1 c2 [R] root` for each task, and the padding before it."""
    count, edges = tasks.edges.shape[:2]
    tokens = np.empty((count, prompt_length(edges)), np.int64)
    tokens[:, 0:-5:3] = vocabulary["|"]
    tokens[:, 1:-5:3] = tasks.edges[..., 0]
    tokens[:, 2:-5:3] = tasks.edges[..., 1]
    tokens[:, -5] = vocabulary["[Q]"]
    tokens[:, -4:-2] = tasks.candidates
    tokens[:, -2] = vocabulary["[R]"]
    tokens[:, -1] = tasks.root
    padding = 3 * (tasks.edges[..., 0] == ABSENT).sum(axis=1)
    tokens[np.arange(tokens.shape[1]) <= padding[:, None]] = vocabulary["<eos>"]
    return tokens, padding


def thinking_tokens(
    tasks: Tasks, thoughts: Ints, slots: int, vocabulary: Vocabulary, feeds_back: bool = True
) -> tuple[Ints, Ints, Ints, Bools]:
    """A batch's first four fields: each prompt, that many thoughts, then `[A]` in each slot."""
    prompt, padding = prompts(tasks, vocabulary)
    slot = np.arange(slots)
    is_thought = (slot > 0) & (slot <= thoughts[:, None])
    tail = np.where(is_thought, vocabulary["<|latent|>"], vocabulary["[A]"])
    tail[:, 0] = prompt[:, -1]
    return prompt[:, :-1], padding, tail, is_thought & feeds_back


def spell_prompts(tasks: Tasks, vocabulary: Vocabulary) -> list[str]:
    """Each task's prompt as text, in the model card's notation."""
    return spelled(*prompts(tasks, vocabulary), vocabulary)


def spelled(tokens: Ints, padding: Ints, vocabulary: Vocabulary) -> list[str]:
    words = np.array([vocabulary.spell(token) for token in range(len(vocabulary))])
    return [" ".join(row[skip:]) for row, skip in zip(words[tokens], padding, strict=True)]
