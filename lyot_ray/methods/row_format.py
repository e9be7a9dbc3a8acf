"""How a method's rows are spelled, and what planning and scoring need to know about them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from lyot_ray.methods.batch import THOUGHT, Batch, NewTokens
from lyot_ray.methods.special_tokens import NO_SPECIAL_TOKENS, SpecialTokens
from lyot_ray.methods.stages import Layout, StageMix
from lyot_ray.tasks.examples import Examples, Ints, MaxLengths
from lyot_ray.tasks.vocabulary import Vocabulary


class RowFormat:
    """The part of `Method` that users don't write. Here a row is its prompt, with no stages."""

    name: ClassVar[str]
    special_tokens: ClassVar[SpecialTokens] = SpecialTokens(after=())
    recipe: ClassVar[Mapping[str, Any]] = {}
    """What the `pretrained` profile sets for this method."""

    # Stages and thoughts.

    def layout_for(
        self, vocabulary: Vocabulary, max_lengths: MaxLengths, cap: int | None, c_thought: int
    ) -> Layout:
        tokens = self.special_tokens
        return Layout(vocabulary, max_lengths, tokens, 0, cap, c_thought, hides_depth=True)

    def check_layout(self, layout: Layout) -> None:
        """Raises for settings that the method would otherwise have to ignore."""
        if layout.c_thought > 1 or layout.cap is not None:
            raise ValueError(
                f"the {self.name} method has no stages, so it takes neither c_thought nor "
                "max_latent_stage"
            )
        thoughts = self.most_thoughts(layout)
        if type(thoughts) is not int or thoughts < 0:
            raise ValueError(
                f"thoughts of {type(self).__name__} must be a whole number from 0 up, the most "
                f"that an example may get, and not {thoughts!r}"
            )

    def thought_counts(self, tasks: Examples, stages: Ints | int, layout: Layout) -> Ints:
        """The most thoughts that each task gets at its stage."""
        return np.full(len(tasks), self.most_thoughts(layout))

    def most_thoughts(self, layout: Layout) -> int:
        thoughts: int = getattr(self, "thoughts", 0)
        return thoughts

    def thoughts_used(self, fed_back: Ints, given: Ints, layout: Layout) -> Ints:
        """What each row's cost counts. A pause stands where a thought would, and counts as one."""
        has_pauses = self.why_no_feedback(layout) and not self.why_no_thoughts(layout)
        return given if has_pauses else fed_back

    def most_passes(self, layout: Layout) -> int:
        """Each thought that is fed back starts a pass, as it needs the output before it."""
        return 1 if self.why_no_feedback(layout) else self.most_thoughts(layout) + 1

    def ignores_depth(self) -> bool:
        """Whether a trained model has one number of thoughts for all tasks, even deeper ones."""
        return True

    def thinks_by_depth(self, layout: Layout) -> bool:
        """Whether a task's depth sets its number of thoughts, which gives that depth away."""
        return False

    # Batches.

    def collate(
        self, tasks: Examples, mix: StageMix, layout: Layout, rng: np.random.Generator
    ) -> Batch:
        """A batch to train on."""
        return self.prompt_batch(tasks, self.thought_counts(tasks, mix.stage, layout), layout)

    def prompt_batch(self, tasks: Examples, thoughts: Ints, layout: Layout) -> Batch:
        """A batch that asks only for the answers, after that many thoughts."""
        label = tasks.answers[:, :1]
        labels = np.zeros_like(label), label, layout.vocabulary.one_hot(label)
        batch = NO_SPECIAL_TOKENS.batch(tasks, thoughts, *labels)
        limits = self.generation_limits(layout)
        return replace(batch, thoughts=int(thoughts.max()), max_new_tokens=limits)

    def evaluation_batches(
        self, tasks: Examples, layout: Layout, rng: np.random.Generator
    ) -> list[Batch]:
        """Batches whose labels, side by side, are all the stages'. The last asks for answers."""
        return [self.prompt_batch(tasks, self.thought_counts(tasks, 0, layout), layout)]

    # Lengths.

    def generation_limits(self, layout: Layout) -> NewTokens:
        """The model may write steps before its answer, whether or not it was taught to."""
        return NewTokens(layout.max_lengths.hops, layout.max_lengths.answer)

    def longest_suffix(self, layout: Layout, top_stage: int) -> int:
        """The most positions after the context, in a run that has come as far as that stage."""
        between = self.most_thoughts(layout) + self.added_tokens(layout)
        return between + self.generation_limits(layout).total

    def added_tokens(self, layout: Layout) -> int:
        """The most tokens that `think` adds beside its thoughts, so that rows are checked early."""
        return 0

    def positions_needed(self, tasks: Examples, thoughts: Ints, layout: Layout) -> Ints:
        """The positions that it takes to ask each task, and to write its right text.

        In free text, a model needn't write the steps that a record happens to have.
        """
        between = layout.special_tokens.length(thoughts) + self.added_tokens(layout)
        limits = self.generation_limits(layout)
        if tasks.is_ragged:
            return np.asarray(tasks.lengths - tasks.hops + between)
        steps = 0 if limits.steps is None else np.minimum(tasks.hops, limits.steps) + 1
        return tasks.prompt_lengths + between + steps + limits.answer - 1

    def passes_over_prompt(self, layout: Layout) -> int:
        return 1

    # What else can be done with the method.

    def text_form(self) -> type | None:
        """A class that takes over its rows where steps are free text, if it needs one."""
        return None

    def own_backend(self) -> Any:
        """The class of back end that it needs, if the usual ones can't run it."""

    def has_static_step(self) -> bool:
        """Whether its step is known to depend on its rows alone, so that it can be a CUDA graph."""
        return False

    def labels_each_thought(self, layout: Layout) -> bool:
        return False

    def has_thought_markers(self, layout: Layout) -> bool:
        """Whether any of its rows has Coconut's tokens around its thoughts."""
        return bool(layout.special_tokens.before)

    def needs_steps(self, layout: Layout) -> bool:
        """Whether it would be another method on examples that have no steps."""
        return False

    def lens_depths(self, tasks: Examples, layout: Layout) -> Ints:
        """How many hops each task's thoughts stand for."""
        return np.zeros(len(tasks), np.int64)

    def meanings(self, steps: Sequence[str]) -> list[str]:
        """What an example's thoughts stand for, where `c_thought` is 1."""
        return []

    def why_no_thoughts(self, layout: Layout) -> str | None:
        if layout.special_tokens.thought is None:
            return f"the {self.name} curriculum writes its steps as text"
        return None

    def why_no_feedback(self, layout: Layout) -> str | None:
        if layout.special_tokens.thought != THOUGHT:
            return f"the {self.name} curriculum feeds nothing back"
        return None

    def why_no_patch(self, layout: Layout) -> str | None:
        """Why a vector can't be fed back in place of a thought, if it can't."""
        return self.why_no_feedback(layout)
