"""The one kind of batch: examples as rows of tokens, with the positions that have labels."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from lyot_ray.errors import InputError
from lyot_ray.methods.transfer import to_device
from lyot_ray.tasks.examples import ABSENT, Bools, Examples, Ints

Array = Any
"""A NumPy array in a batch as it is collated, and a tensor after `Batch.to`."""
ARRAYS = ("context", "padding", "suffix", "is_thought", "label_positions", "label", "valid")
OPTIONAL_ARRAYS = ("weights", "static_steps", "static_answer")
THOUGHT, PAUSE, MARKER = "a hidden state", "<|latent|>", "[A]"


class NewTokens(NamedTuple):
    """The most tokens that a model may write after its thoughts."""

    steps: int | None = None
    """The most before `[A]`. With None, the row already ends where the answer starts."""
    answer: int = 1

    @property
    def total(self) -> int:
        return self.answer if self.steps is None else self.steps + 1 + self.answer


ONE_TOKEN = NewTokens()


class RealTokens(NamedTuple):
    """How many tokens aren't padding, over all of a batch's rows."""

    context: int
    later: int


class Solutions:
    """Some examples' steps and answers as tokens. They are spelled only if a method asks."""

    def __init__(self, examples: Examples) -> None:
        self.examples = examples

    @cached_property
    def steps(self) -> Ints:
        examples = self.examples
        chain = examples.chain(int(examples.hops.max()), np.random.default_rng(0))
        row, hop = np.nonzero(chain.words != ABSENT)
        step = chain.step[row, hop]
        first_hop = (chain.step[row] == step[:, None]).argmax(axis=1) if len(row) else hop
        shape = len(examples), int(examples.depth.max()), (hop - first_hop).max(initial=-1) + 1
        steps = np.full(shape, ABSENT)
        steps[row, step, hop - first_hop] = chain.words[row, hop]
        return steps

    @cached_property
    def answers(self) -> Ints:
        marker = self.examples.vocabulary[MARKER]
        return np.pad(self.examples.answers, ((0, 0), (1, 0)), constant_values=marker)


@dataclass(frozen=True)
class Batch:
    """Rows of any length. A row reads its `context`, and then its `suffix`.

    The suffix starts with the prompt's last token, and positions count from there. A curriculum
    spells out the rest of the row in it, with a placeholder for each thought and with filler after
    a short row's last label. Any other method adds what follows the prompt as it runs.
    """

    context: Array  # [row, token]: the prompt but for its last token, padded on the left
    padding: Array  # [row]: how many tokens of the context are padding
    suffix: Array  # [row, position]
    is_thought: Array  # [row, position]: the placeholders
    label_positions: Array  # [row, label]: the position whose output predicts each label
    label: Array  # [row, label]: one valid token, drawn evenly
    valid: Array  # [row, label, token], with no tokens in a large vocabulary
    weights: Array | None = None  # [row, label]
    thoughts: int = 0
    """The most thoughts that a row gets."""
    max_new_tokens: NewTokens = ONE_TOKEN
    is_ragged: bool = False
    """Whether the rows differ so much in length that padding is worth skipping."""
    others: tuple["Batch", ...] = ()
    """The same examples in other rows, which train beside these."""
    patch: Mapping[int, Array] = field(default_factory=dict)
    """[row, width] vectors that replace the thoughts of those numbers, except where NaN."""
    solutions: Solutions | None = None
    rows: Ints | None = None
    """Each row's place among the `solutions`."""
    seeds: Ints | None = None
    """What each row of a training batch draws its noise from."""
    part_of: "Batch | None" = None
    sample: Ints | None = None
    """Where prompts are repeated to be sampled, which of its prompt's samples each row is."""
    temperature: float = 0.0
    """What `generate` samples at, unless it is given a temperature."""

    # `to` sets these, so that a step needn't wait for the device to learn them. A slice keeps the
    # whole batch's, so that all of an epoch's steps have the same shapes.
    host: Any = None
    is_padded: bool = False
    placeholders: tuple[int, int] = (0, 0)
    """The first position at which any row has a placeholder, and the first after them all."""
    fewest_thoughts: int = 0

    is_static: bool = False
    """Whether it is for a CUDA graph, whose work may depend only on shapes. It has no `host`."""
    most_real: RealTokens | None = None
    """Bounds that stand for the host's counts in a static batch of ragged rows."""
    static_steps: Array | None = None
    static_answer: Array | None = None

    def __len__(self) -> int:
        return int(self.suffix.shape[0])

    def __getitem__(self, rows: slice | Ints | Bools) -> Self:
        own = rows
        if not isinstance(rows, slice) and self.host is not None:
            own = to_device(np.arange(len(self))[rows], self.suffix.device)
        return replace(
            self,
            **{name: array[own] for name, array in self.arrays().items()},
            others=tuple(other[rows] for other in self.others),
            patch={number: vectors[own] for number, vectors in self.patch.items()},
            rows=None if self.rows is None else self.rows[rows],
            seeds=None if self.seeds is None else self.seeds[rows],
            sample=None if self.sample is None else self.sample[rows],
            host=None if self.host is None else self.host[rows],
        )

    # What a method reads.

    @property
    def prompt(self) -> Array:
        """[row, token], padded on the left with -1."""
        host = self.host or self
        tokens = np.concatenate([host.context, host.suffix[:, :1]], axis=1)
        is_padding = np.arange(tokens.shape[1]) < host.padding[:, None]
        return self._as_own(np.where(is_padding, ABSENT, tokens))

    @property
    def steps(self) -> Array:
        """[row, step, token], padded with -1."""
        if self.static_steps is not None:
            return self.static_steps
        steps = self._solutions("steps").steps[self.rows]
        is_token = steps != ABSENT
        return self._as_own(steps[:, is_token.any(axis=(0, 2))][..., is_token.any(axis=(0, 1))])

    @property
    def answer(self) -> Array:
        """[row, token]: `[A]`, the answer and any end token, padded with -1."""
        if self.static_answer is not None:
            return self.static_answer
        answers = self._solutions("answer").answers[self.rows]
        return self._as_own(answers[:, (answers != ABSENT).any(axis=0)])

    @property
    def on_host(self) -> "Batch":
        """The same rows as tensors on the host, in which padding is found with no wait."""
        return self if self.is_static or self.suffix.is_cpu else self._host_tensors

    @cached_property
    def _host_tensors(self) -> "Batch":
        tensors: Batch = self.host.to("cpu")
        return tensors

    def is_right(self, generation: Any) -> Array:
        """[row]: whether each text that `Rollout.generate` wrote has the right answer."""
        examples = self._solutions("is_right").examples[np.asarray(self.rows)]
        if len(generation) != len(self):
            raise InputError(
                f"is_right got {len(generation)} texts for a batch of {len(self)} rows: after "
                "`fork(copies)`, ask the fork's own `batch`"
            )
        return self._as_own(examples.is_right(generation.answer.cpu().numpy()))

    @property
    def whole(self) -> "Batch":
        """All the rows of this step, of which a worker or a part may have only some."""
        return self if self.part_of is None else self.part_of

    def rng(self) -> np.random.Generator:
        """A generator that gives the same draws for all of a step's workers and parts."""
        return np.random.default_rng(self.whole.row_seeds()[0])

    def token_mean(self, losses: Array, counted: Array) -> Array:
        """The mean of these rows' losses, over all that `counted` has as True in `whole`.

        Over a step's parts and workers, it comes to one mean in which all tokens weigh the same.
        """
        return losses.sum() / counted.sum().clamp(min=1) * (len(self.whole) / len(self))

    def _solutions(self, name: str) -> Solutions:
        if self.solutions is None:
            raise InputError(
                f"only a method's `loss` can use batch.{name}: a model that is scored gets the "
                "prompt alone"
            )
        return self.solutions

    def _as_own(self, array: Array) -> Array:
        return array if self.host is None else to_device(array, self.suffix.device)

    # What the trainer and the evaluator do with it.

    def for_training(self, examples: Examples, rng: np.random.Generator) -> Self:
        own: dict[str, Any] = {"solutions": Solutions(examples), "rows": np.arange(len(self))}
        own["seeds"] = rng.integers(1 << 62, size=len(self))
        return replace(self, **own, others=tuple(replace(each, **own) for each in self.others))

    def sampled(self, samples: int, temperature: float) -> Self:
        """Each row so many times, side by side, and each time with draws of its own."""
        if samples == 1:
            return replace(self, temperature=temperature)
        rows, sample = np.divmod(np.arange(len(self) * samples), samples)
        return replace(self[rows], sample=sample, temperature=temperature)

    def to(self, device: Any) -> Self:
        """The same batch, with tensors on that device in place of its arrays."""
        columns = np.flatnonzero(self.is_thought.any(axis=0)).tolist()
        return replace(
            self,
            **{name: to_device(array, device) for name, array in self.arrays().items()},
            others=tuple(other.to(device) for other in self.others),
            patch={number: vectors.to(device) for number, vectors in self.patch.items()},
            host=self,
            is_padded=bool(self.padding.any()),
            placeholders=(columns[0], columns[-1] + 1) if columns else (0, 0),
            thoughts=len(columns) or self.thoughts,
            fewest_thoughts=int(self.is_thought.sum(axis=1).min()),
        )

    def arrays(self) -> dict[str, Any]:
        names = *ARRAYS, *OPTIONAL_ARRAYS
        return {name: array for name in names if (array := getattr(self, name)) is not None}

    def mapped(self, change: Callable[[Array], Array]) -> Self:
        changed = {name: change(array) for name, array in self.arrays().items()}
        return replace(self, **changed, others=tuple(each.mapped(change) for each in self.others))

    @property
    def ends(self) -> Ints:
        """Each row's last real position in the suffix."""
        return np.asarray((self.host or self).label_positions.max(axis=1))

    @property
    def lengths(self) -> Ints:
        """Each row's real tokens."""
        return np.asarray(self.context.shape[1] - (self.host or self).padding + self.ends + 1)

    @property
    def training_tokens(self) -> Ints:
        """About how many real tokens each example has in a step, over all of its rows."""
        tokens = self.lengths + sum(other.lengths for other in self.others)
        if self.weights is None and self.solutions is not None:  # its method adds the rest
            tokens += self.thoughts + self.solutions.examples.text_lengths[self.rows]
        return np.asarray(tokens)

    def parts(self, most_tokens: int | None) -> list[slice]:
        """Runs of rows, of about one size, that have about so many real tokens or fewer."""
        if most_tokens is None or self.is_static:
            return [slice(None)]
        tokens = self.training_tokens.cumsum()
        count = -(-tokens[-1] // most_tokens)
        ends = np.searchsorted(tokens, np.arange(count + 1) * tokens[-1] / count, "right")
        return [slice(*each) for each in pairwise(np.unique(ends).tolist())]

    def trimmed(self) -> Self:
        """The batch without the padding and the filler that all its rows have."""
        spare, cut = self.padding.min(), self.cut(int(self.ends.max()) + 1)
        return replace(cut, context=self.context[:, spare:], padding=self.padding - spare)

    def cut(self, positions: int, most_thoughts: int | None = None) -> Self:
        """The batch with only so many positions. A label beyond them moves to the last."""
        first, stop = (min(each, positions) for each in self.placeholders)
        if most_thoughts is not None:
            stop = min(stop, first + most_thoughts)
        return replace(
            self,
            suffix=self.suffix[:, :positions],
            is_thought=self.is_thought[:, :positions],
            label_positions=self.label_positions.clip(max=positions - 1),
            placeholders=(first, stop),
            thoughts=stop - first if self.placeholders[1] else self.thoughts,
            host=None if self.host is None else self.host.cut(positions),
        )

    def part(self, rows: slice) -> Self:
        """Some of a step's rows, which remember the others."""
        return replace(self[rows], part_of=self.whole)

    def row_seeds(self) -> Ints:
        """A prompt that is scored has the same seed every time."""
        if self.seeds is not None:
            return self.seeds
        seeds = np.array([zlib.crc32(repr(each).encode()) for each in self.prompt_lists()])
        return seeds if self.sample is None else seeds + (self.sample << 32)

    def prompt_lists(self) -> list[list[int]]:
        return [row[row != ABSENT].tolist() for row in (self.host or self).prompt]
