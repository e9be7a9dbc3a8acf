"""The tokens: a task's words or a graph's node ids first, then nine symbols."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from lyot_ray.errors import InputError

ABSENT = -1
"""Pads a row of tokens or edges, and stands for the distance to a node that can't be reached."""
MOST_WORDS = 4096

SYMBOLS = (
    "<|start-latent|>",
    "<|end-latent|>",
    "<|latent|>",
    "|",
    "[Q]",
    "[R]",
    "[A]",
    "<eos>",
    "<|no-answer|>",
)


@dataclass(frozen=True)
class Vocabulary:
    node_ids: int = 31
    """How many tokens stand before the symbols."""
    words: tuple[str, ...] = ()
    """The spellings of those tokens, where they aren't node ids."""

    has_tokenizer: ClassVar[bool] = False
    """Whether its tokens spell free text, in which the answer is what follows the last `[A]`."""
    is_large: ClassVar[bool] = False
    """Whether it has too many tokens for a table of every label by every token."""

    @classmethod
    def of_words(cls, given: Iterable[object]) -> Self:
        listed = sorted(map(str, given)) if isinstance(given, set | frozenset) else map(str, given)
        words: dict[str, None] = {}
        for word in listed:
            if word.split() != [word]:
                raise InputError(f"a word can't be empty or hold a space, as {word!r} does")
            words[word] = None
            if len(words) > MOST_WORDS:
                raise InputError(f"words() may list at most {MOST_WORDS:,}")
        return cls(len(words), tuple(words))

    def __len__(self) -> int:
        return self.node_ids + len(SYMBOLS)

    def __getitem__(self, symbol: str) -> int:
        return self.node_ids + SYMBOLS.index(symbol)

    @property
    def marker_length(self) -> int:
        """How many tokens it takes to mark an answer's start."""
        return 1

    @property
    def end_of_marker(self) -> int:
        """The token by which the decoder knows that an answer follows."""
        return self["[A]"]

    def token(self, word: Any) -> int:
        if (token := self.tokens.get(str(word))) is None:
            raise InputError(f"{str(word)[:40]!r} isn't among the task's words()")
        return token

    def one_hot(self, tokens: NDArray[np.int64]) -> NDArray[np.bool_]:
        return np.asarray(tokens[..., None] == np.arange(len(self)))

    def spell(self, token: int) -> str:
        return self._spellings[token]

    def whole_text(self, tokens: Iterable[int]) -> str:
        """All the tokens as text, where `text` may give only the answer."""
        return self.text(tokens)

    def transcript(self, tokens: Iterable[int]) -> str:
        """All that a model wrote, with any special tokens but for the one that ends it."""
        return self.text(tokens)

    def text(self, tokens: Iterable[int]) -> str:
        """The tokens as words, without any padding or the end token that follows an answer."""
        words = [self._spellings[token] for token in tokens if token != ABSENT]
        return " ".join(
            words[:-1] if words[1:] and words[-1] == self.spell(self["<eos>"]) else words
        )

    @cached_property
    def _spellings(self) -> list[str]:
        """A symbol gives way to a word that is spelled the same."""
        symbols = (f"<{each}>" if each in self.words else each for each in SYMBOLS)
        return [*(self.words or map(str, range(self.node_ids))), *symbols]

    @cached_property
    def tokens(self) -> dict[str, int]:
        return {word: token for token, word in enumerate(self._spellings[: self.node_ids])}
