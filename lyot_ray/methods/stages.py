"""A run's stages: how far each task goes through them, and at which one a row trains."""

from dataclasses import dataclass, replace

import numpy as np

from lyot_ray.methods.special_tokens import SpecialTokens
from lyot_ray.tasks.examples import Examples, Floats, Ints, MaxLengths
from lyot_ray.tasks.vocabulary import Vocabulary


@dataclass(frozen=True)
class Layout:
    """How a run spells its tasks. `last_stage` is the deepest task's final stage, or the cap."""

    vocabulary: Vocabulary
    max_lengths: MaxLengths
    special_tokens: SpecialTokens
    last_stage: int
    cap: int | None = None
    """The setting `max_latent_stage`."""
    c_thought: int = 1
    hides_depth: bool = False
    """Whether every task goes through all the stages, however shallow it is."""
    marks_answer: bool = True
    """Whether the answer follows an `[A]`, in a stage of its own after the last hop's."""
    prompt_is_a_pass: bool = False
    """Whether `backprop_passes` counts the prompt as part of the first pass."""

    def final_stages(self, tasks: Examples) -> Ints:
        """The stage at which each task is asked for its answer."""
        if self.hides_depth:
            return np.full(len(tasks), self.last_stage)
        return np.minimum(tasks.hops - (not self.marks_answer), self.last_stage)

    def positions(self, stage: int) -> int:
        """A stage's longest suffix, from the prompt's last token to the answer's last but one."""
        return int(self.special_tokens.length(stage * self.c_thought)) + self.max_lengths.answer


@dataclass(frozen=True)
class StageMix:
    """A row trains at `stage`, or with probability `uniform_prob` at any stage up to it.

    A row can't train beyond its own final stage. Its draw is over its own stages only, if
    `final_stages` gives those.
    """

    stage: int
    uniform_prob: float
    in_expectation: bool
    final_stages: Ints | None = None
    batch_size: int | None = None
    """How many of the rows make a step, if not all."""

    @property
    def shares(self) -> Floats:
        """[stage]: each stage's probability, for a row that is deep enough for them all."""
        return np.asarray(replace(self, final_stages=None).row_shares(1)[0])

    def row_shares(self, rows: int) -> Floats:
        """[row, stage]: the probability that a row trains at each stage."""
        tops = np.full(rows, self.stage) if self.final_stages is None else self.final_stages
        top, stages = np.minimum(tops, self.stage)[:, None], np.arange(self.stage + 1)
        shares = (stages <= top) * (self.uniform_prob / (top + 1))
        return np.asarray(shares + (stages == top) * (1 - self.uniform_prob))

    def draw(self, rows: int, rng: np.random.Generator) -> Ints:
        below = self.row_shares(rows).cumsum(axis=1)
        return np.asarray((below / below[:, -1:] <= rng.random((rows, 1))).sum(axis=1))

    def weights(self, rows: int, rng: np.random.Generator) -> Floats:
        """[row, stage]: what each stage's label weighs in a row's loss."""
        if self.in_expectation:
            return self.row_shares(rows).astype(np.float32)
        return np.eye(self.stage + 1, dtype=np.float32)[self.draw(rows, rng)]
