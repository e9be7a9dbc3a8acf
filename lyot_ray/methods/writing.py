"""Methods whose rows are the prompt, then any thoughts, then text: steps, `[A]` and the answer."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from lyot_ray.errors import InputError
from lyot_ray.methods.batch import MARKER, ONE_TOKEN, Batch, NewTokens
from lyot_ray.methods.curriculum import Curriculum
from lyot_ray.methods.metrics import METRICS, Bounds
from lyot_ray.methods.predictions import Predict, Predictions
from lyot_ray.methods.special_tokens import NO_SPECIAL_TOKENS, SpecialTokens
from lyot_ray.methods.stages import Layout, StageMix
from lyot_ray.tasks.examples import (
    ABSENT,
    Bools,
    Examples,
    Floats,
    Ints,
    MaxLengths,
    commonest_share,
)
from lyot_ray.tasks.vocabulary import Vocabulary

THOUGHT_MARKERS = SpecialTokens(before=("<|start-latent|>",), after=("<|end-latent|>",))


class Row(NamedTuple):
    """So many thoughts between Coconut's two markers, and then that slice of the steps, as text."""

    thoughts: int | None = None
    """The number of thoughts. With None, the row has no markers either."""
    steps: slice = slice(None)


class Writing(Curriculum):
    """A method that trains on text. Subclass it, set `name`, and write `rows`.

    Annotated attributes are options. It may also have its own `last_stage`, and any hook of
    `Method`. A model is asked with the first row of the last stage.
    """

    budget: Literal["most"] = "most"
    special_tokens: ClassVar[SpecialTokens] = THOUGHT_MARKERS

    @abstractmethod
    def rows(self, stage: int, layout: Layout) -> Sequence[Row]:
        """The rows that each example trains on at that stage. All stages have as many."""

    def last_stage(self, steps: int, max_latent_stage: int | None) -> int:
        """The last stage, given the most steps that an example has. With 0, there are no stages."""
        return 0

    def text_form(self) -> type | None:
        return None

    def valid_nodes(self, tasks: Examples, hops: int) -> Bools:
        return tasks.on_the_way(hops)

    def gate_nodes(self, tasks: Examples, hops: int) -> Bools:
        return self.valid_nodes(tasks, hops)

    def layout_for(
        self, vocabulary: Vocabulary, max_lengths: MaxLengths, cap: int | None, c_thought: int
    ) -> Layout:
        stages = self.last_stage(max_lengths.steps, cap), cap, c_thought
        layout = Layout(vocabulary, max_lengths, self.special_tokens, *stages, hides_depth=True)
        return replace(layout, special_tokens=self._special_tokens_of(self._asked(layout)))

    def check_layout(self, layout: Layout) -> None:
        # A setting may have no effect on these examples, so it is tried on ones with more steps.
        steps = layout.max_lengths.steps
        longer = layout.max_lengths._replace(steps=max(steps, (layout.cap or 0) + 2))

        def all_rows(cap: int | None, c_thought: int) -> list[list[Row]]:
            return self._all_rows(self.layout_for(layout.vocabulary, longer, cap, c_thought))

        own, others = all_rows(layout.cap, layout.c_thought), {}
        if layout.c_thought > 1:
            others["c_thought"] = all_rows(layout.cap, 1)
        if layout.cap is not None and layout.cap < steps:
            others["max_latent_stage"] = all_rows(None, layout.c_thought)
        for key, other in others.items():
            if other == own:
                raise ValueError(f"the {self.name} curriculum takes no {key}")

    def thought_counts(self, tasks: Examples, stages: Ints | int, layout: Layout) -> Ints:
        counts = np.array([rows[0].thoughts or 0 for rows in self._all_rows(layout)])
        return np.broadcast_to(counts[stages], len(tasks)).copy()

    def most_thoughts(self, layout: Layout) -> int:
        return max(row.thoughts or 0 for rows in self._all_rows(layout) for row in rows)

    def longest_suffix(self, layout: Layout, top_stage: int) -> int:
        def positions(row: Row) -> int:
            between = int(self._special_tokens_of(row).length(row.thoughts or 0))
            return 1 + between + _most_words(row, layout.max_lengths) + layout.max_lengths.answer

        trained = self._all_rows(layout)[: top_stage + 1]
        return max(positions(row) for rows in trained for row in rows)

    def labels_each_thought(self, layout: Layout) -> bool:
        return False

    def has_thought_markers(self, layout: Layout) -> bool:
        return any(row.thoughts is not None for rows in self._all_rows(layout) for row in rows)

    def needs_steps(self, layout: Layout) -> bool:
        return any(row.steps != slice(0) for rows in self._all_rows(layout) for row in rows)

    def collate(
        self, tasks: Examples, mix: StageMix, layout: Layout, rng: np.random.Generator
    ) -> Batch:
        """Each example draws one stage. All of a step's tokens of text weigh the same."""
        stages, kinds = mix.draw(len(tasks), rng), []
        step_of_row = np.arange(len(tasks)) // (mix.batch_size or len(tasks))
        for by_stage in zip(*self._all_rows(layout), strict=True):
            batch, is_text = written_rows(tasks, by_stage, stages, self.special_tokens, rng)
            tokens_a_row = np.bincount(step_of_row, is_text.sum(axis=1)) / np.bincount(step_of_row)
            weights = is_text / tokens_a_row[step_of_row, None]
            kinds.append(replace(batch, weights=weights.astype(np.float32)))
        return replace(kinds[0], others=tuple(kinds[1:]))

    def generation_limits(self, layout: Layout) -> NewTokens:
        lengths = layout.max_lengths
        return NewTokens(_most_words(self._asked(layout), lengths), lengths.answer)

    def evaluation_batches(
        self, tasks: Examples, layout: Layout, rng: np.random.Generator
    ) -> list[Batch]:
        """Each stage's text, and then the prompts."""
        stages = [self._text(tasks, stage, layout) for stage in range(layout.last_stage)]
        thoughts = self.thought_counts(tasks, layout.last_stage, layout)
        return [*stages, self._usual_prompt_batch(tasks, thoughts, layout)]

    def stage_metrics(
        self, tasks: Examples, stage: int, batches: Sequence[Batch], found: Sequence[Predictions]
    ) -> Bools:
        """Greedy decoding writes the whole text right if each token is, after the right ones."""
        top, text = found[stage].top, batches[stage]
        is_valid = (text.valid & tasks.vocabulary.one_hot(top)).any(axis=2)
        return np.tile((is_valid | (top == text.label)).all(axis=1), (len(METRICS), 1))

    def bounds(self, tasks: Examples, stage: int, layout: Layout) -> dict[str, Bounds]:
        *_, forward = tasks.guessing(self.stage_nodes(tasks, stage + 1), tasks.frontier(stage + 1))
        chance = commonest_share(self._text(tasks, stage, layout).label)
        return dict.fromkeys(METRICS, Bounds(chance, 1.0, forward))

    def lens(
        self, prompts: Batch, found: Sequence[Predictions], predict: Predict, layout: Layout
    ) -> Floats:
        thoughts = np.arange(0, (self._asked(layout).thoughts or 0) + 1, layout.c_thought)
        positions = np.tile(len(layout.special_tokens.before) + thoughts, (len(prompts), 1))
        at_thoughts = replace(prompts, label_positions=positions, max_new_tokens=ONE_TOKEN)
        return predict(at_thoughts).probabilities

    def lens_depths(self, tasks: Examples, layout: Layout) -> Ints:
        """A thought stands for a whole step, which is a hop only if it is one word."""
        if layout.max_lengths.step_words != 1:
            return np.zeros(len(tasks), np.int64)
        steps = (self._asked(layout).thoughts or 0) // layout.c_thought
        return np.asarray(np.minimum(tasks.depth, steps))

    def meanings(self, steps: Sequence[str]) -> list[str]:
        return list(steps)

    def _all_rows(self, layout: Layout) -> list[list[Row]]:
        found = [list(self.rows(stage, layout)) for stage in range(layout.last_stage + 1)]
        is_sound = (isinstance(r, Row) and r.steps.step is None for rows in found for r in rows)
        if not found[0] or len(set(map(len, found))) > 1 or not all(is_sound):
            raise InputError(
                f"rows of {self.name} must give as many Rows at every stage, "
                "each with steps that follow one another"
            )
        return found

    def _asked(self, layout: Layout) -> Row:
        return self._all_rows(layout)[-1][0]

    def _special_tokens_of(self, row: Row) -> SpecialTokens:
        return NO_SPECIAL_TOKENS if row.thoughts is None else self.special_tokens

    def _text(self, tasks: Examples, stage: int, layout: Layout) -> Batch:
        rows, stages = self.rows(stage, layout)[:1], np.zeros(len(tasks), np.int64)
        return written_rows(tasks, rows, stages, self.special_tokens, np.random.default_rng(0))[0]


def _most_words(row: Row, max_lengths: MaxLengths) -> int:
    steps = len(range(max_lengths.steps)[row.steps])
    return min(steps * max_lengths.step_words, max_lengths.hops)


def written_rows(
    tasks: Examples,
    choices: Sequence[Row],
    chosen: Ints,
    special_tokens: SpecialTokens,
    rng: np.random.Generator,
    least_width: int = 0,
) -> tuple[Batch, Bools]:
    """Each example in the row that it has `chosen`, and which labels are of its text.

    The other labels repeat the text's last one.
    """
    count, vocabulary = len(tasks), tasks.vocabulary
    chain = tasks.chain(max(int(tasks.hops.max()), least_width), rng)
    depths = range(int(tasks.depth.max()) + 1)
    spans = np.array([[row.steps.indices(depth)[:2] for depth in depths] for row in choices])
    first, end = spans[chosen, tasks.depth].T[..., None]
    steps = np.where((chain.step >= first) & (chain.step < end), chain.words, ABSENT)
    text = np.concatenate([steps, np.full((count, 1), vocabulary[MARKER]), tasks.answers], axis=1)
    valid = vocabulary.one_hot(text)
    valid[:, : steps.shape[1]] |= chain.valid

    lengths = (text != ABSENT).sum(axis=1, keepdims=True)
    width = max(int(lengths.max()), least_width)
    place, rows = np.minimum(np.arange(width), lengths - 1), np.arange(count)[:, None]
    order = (text == ABSENT).argsort(axis=1, kind="stable")[rows, place]
    label, is_text = text[rows, order], np.arange(width) < lengths

    thoughts = np.array([row.thoughts or 0 for row in choices])[chosen]
    has_markers = np.array([row.thoughts is not None for row in choices])[chosen]
    positions = np.where(has_markers, special_tokens.length(thoughts), 0)[:, None] + place
    batch = special_tokens.batch(tasks, thoughts, positions, label, valid[rows, order], least_width)
    follows = is_text[:, 1:]
    batch.suffix[np.nonzero(follows)[0], positions[:, 1:][follows]] = label[:, :-1][follows]
    return batch, is_text
