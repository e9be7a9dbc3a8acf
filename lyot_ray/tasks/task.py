"""A task: a class that lists its words and makes one example at a time."""

import json
import sys
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from lyot_ray.errors import InputError, describe_error
from lyot_ray.fingerprint import short_hash
from lyot_ray.settings import Variant
from lyot_ray.tasks.examples import Examples, MaxLengths
from lyot_ray.tasks.questions import text_hash
from lyot_ray.tasks.splits import LeftOut, Sampler, Split
from lyot_ray.tasks.text_examples import TextExamples
from lyot_ray.tasks.tokens import Tokens, records_table
from lyot_ray.tasks.vocabulary import Vocabulary
from lyot_ray.tasks.words import Example, Record, Word, WordExamples

SAMPLE_SIZE, FEWEST_PROMPTS = 4000, 100
ROUND, NEARLY_NONE = 16_000, 0.02
"""A split has all the prompts that there are, once a round of draws adds only this share."""

_surveys: dict[str, tuple[Examples, MaxLengths]] = {}


class Task(Variant):
    """What a model learns. Subclass it, set `name`, and write `words` and `example`.

    Annotated attributes are options. The other methods are for kinds of task that draw whole
    arrays at a time, as graphs do.
    """

    @abstractmethod
    def words(self) -> Iterable[Word]:
        """All the words that the task's prompts, steps and answers may hold."""

    @abstractmethod
    def example(self, rng: np.random.Generator) -> Example:
        """A new example. Draw at random only with `rng`."""

    def sample(self) -> Examples:
        """Enough examples to show the task's sizes, which are the same every time."""
        return _survey(self)[0]

    def max_lengths(self) -> MaxLengths:
        return _survey(self)[1]

    def as_key(self) -> str:
        """The task as a key for caches, since its options may be lists, which can't be hashed."""
        tokens = vars(self).get("_tokens")
        return json.dumps([self.settings(), tokens and tokens.digest], default=repr)

    def spelled_in(self, tokens: Tokens) -> Self:
        """A copy of the task as text, for a pretrained model."""
        vars(copy := self.model_copy())["_tokens"] = tokens
        return copy

    def surveyed(self, vocabulary: Vocabulary) -> Examples:
        """The task's `sample`, after any checks."""
        return _checked_sample(self, vocabulary)

    def examples_hash(self) -> str:
        """A hash of examples drawn now, so it shows a change in a file that the class reads."""
        rng = np.random.default_rng(0)
        drawn = [Record.of(self.example(rng)) for _ in range(SAMPLE_SIZE)]
        return short_hash(drawn)

    def left_out(self, vocabulary: Vocabulary) -> Mapping[tuple[Split, LeftOut], int]:
        """How many of each held-out split's examples aren't scored, for each reason."""
        return {}

    def rows_in_a_pass(self, rows: int, batch_size: int) -> int:
        """The rows in one pass over a training set of `rows`: here, its whole batches."""
        return max(1, rows // batch_size) * batch_size

    def fewest_ids(self) -> int:
        """The node ids that an example needs, if it has any."""
        return 0

    def vocabulary_for(self, node_ids: int) -> Vocabulary:
        return self.sample().vocabulary

    def sampler_for(self, vocabulary: Vocabulary, pool: int) -> Sampler:
        """The task's sampler in `vocabulary`, which may be that of a model of another task."""
        if not vocabulary.words:
            raise InputError(f"a model of graphs doesn't know the words of {self.name}")
        return WordSampler(self, vocabulary)

    def check_use(self, graph_settings: Iterable[str], *, thinks_by_depth: bool) -> None:
        """Refuse a config that needs graphs.

        Such a config has changed the `graph_settings`, or gives mixed depths their own thoughts.
        """
        if key := next(iter(graph_settings), None):
            raise ValueError(f"{key} needs a graph task, and {self.name} has words")
        if thinks_by_depth:
            raise ValueError(
                f"curriculum.budget=depth needs a graph task: the prompts of {self.name} don't "
                "show how many steps each has"
            )

    def harder_tasks(self, node_ids: int) -> Iterator["Task"]:
        """The harder tasks that `probe` tries unasked."""
        return iter(())


@dataclass(frozen=True)
class WordSampler(Sampler):
    task: Task
    vocabulary: Vocabulary

    def distinct(self, split: Split, count: int, rng: np.random.Generator) -> Examples:
        """`count` examples, or fewer if those are all of the task's prompts in the split."""
        found: dict[int, Example] = {}
        while len(found) < count:
            before = len(found)
            for mark, example in self._drawn(split, ROUND, rng):
                found.setdefault(mark, example)
                if len(found) == count:
                    break
            if len(found) - before <= NEARLY_NONE * min(before, ROUND * split.share):
                break
        if not found:
            raise InputError(f"{self.task.name} has too few prompts for a {split.name.lower()} set")
        return _as_arrays(found.values(), self.vocabulary)

    def fresh(self, count: int, rng: np.random.Generator) -> Examples:
        drawn = islice(self._drawn(Split.TRAIN, sys.maxsize, rng), count)
        return _as_arrays((example for _, example in drawn), self.vocabulary)

    def _drawn(
        self, split: Split, draws: int, rng: np.random.Generator
    ) -> Iterator[tuple[int, Example]]:
        """The examples among `draws` draws that fall in the split, each with its hash."""
        for _ in range(draws):
            example = self.task.example(rng)
            if split.owns(mark := text_hash(" ".join(map(str, example.prompt)))):
                yield mark, example


def _as_arrays(examples: Iterable[Example], vocabulary: Vocabulary) -> Examples:
    if isinstance(vocabulary, Tokens):
        records = records_table(map(Record.of, examples))
        return TextExamples.of(vocabulary.spelled(records), vocabulary)
    return WordExamples.of(examples, vocabulary)


def _survey(task: Task) -> tuple[Examples, MaxLengths]:
    if (key := task.as_key()) not in _surveys:
        try:
            sample = task.surveyed(vars(task).get("_tokens") or Vocabulary.of_words(task.words()))
        except Exception as error:
            raise InputError(f"the task {task.name}: {describe_error(error)}") from None
        _surveys[key] = sample, sample.max_lengths
    return _surveys[key]


def _checked_sample(task: Task, vocabulary: Vocabulary) -> Examples:
    def drawn(count: int) -> Examples:
        rng = np.random.default_rng(0)
        return _as_arrays([task.example(rng) for _ in range(count)], vocabulary)

    sample, again = drawn(SAMPLE_SIZE), drawn(FEWEST_PROMPTS)
    if sample[: len(again)].table() != again.table():
        raise InputError(
            f"{type(task).__name__} gave other examples for the same `rng`, so no run could be "
            "repeated: draw with that `rng`, and not with `random`, np.random or a counter"
        )
    if (prompts := len(np.unique(sample.fingerprints()))) < FEWEST_PROMPTS:
        raise InputError(f"it has only {prompts} prompts, and it takes {FEWEST_PROMPTS} to split")
    return sample
