"""The special tokens that stand between a prompt and what the model writes."""

from dataclasses import dataclass

import numpy as np

from lyot_ray.methods.batch import MARKER, PAUSE, THOUGHT, Batch
from lyot_ray.tasks.examples import Bools, Examples, Ints


@dataclass(frozen=True)
class SpecialTokens:
    """The symbols before a row's thoughts, what each thought's input is, and the symbols after."""

    before: tuple[str, ...] = ()
    thought: str | None = THOUGHT
    after: tuple[str, ...] = (MARKER,)

    def length(self, thoughts: Ints | int) -> Ints:
        return np.asarray(len(self.before) + self._positions_of(thoughts) + len(self.after))

    def batch(
        self,
        tasks: Examples,
        thoughts: Ints,
        label_positions: Ints,
        label: Ints,
        valid: Bools,
        least_width: int = 0,
    ) -> Batch:
        """Rows of each prompt, these tokens around so many thoughts, and then `[A]` as filler."""
        (prompt, padding), vocabulary = tasks.prompts(), tasks.vocabulary
        position = np.arange(max(label_positions.max() + 1, least_width))
        first = 1 + len(self.before)
        end = first + self._positions_of(thoughts)[:, None]
        thinks = (position >= first) & (position < end)
        suffix = np.where(thinks, vocabulary[PAUSE], vocabulary[MARKER])
        for place, symbol in enumerate(self.before, 1):
            suffix[:, position == place] = vocabulary[symbol]
        for place, symbol in enumerate(self.after):
            suffix[position == end + place] = vocabulary[symbol]
        suffix[:, 0] = prompt[:, -1]
        is_thought = thinks if self.thought == THOUGHT else np.zeros_like(thinks)
        labels = label_positions, label, valid
        return Batch(
            prompt[:, :-1], padding, suffix, is_thought, *labels, is_ragged=tasks.is_ragged
        )

    def _positions_of(self, thoughts: Ints | int) -> Ints:
        return np.asarray(thoughts) if self.thought else np.zeros_like(thoughts)


NO_SPECIAL_TOKENS = SpecialTokens(thought=None, after=())
