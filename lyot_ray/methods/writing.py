"""Methods whose rows are the prompt, then any thoughts, then text: steps, `[A]` and the answer."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from lyot_ray.errors import InputError
from lyot_ray.methods.batch import (
    MARKER,
    NO_SPECIAL_TOKENS,
    ONE_TOKEN,
    Batch,
    Predictions,
    Reader,
    Room,
    SpecialTokens,
)
from lyot_ray.methods.curriculum import Curriculum
from lyot_ray.methods.metrics import METRICS, Bounds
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


class Row(NamedTuple):
    """So many thoughts between Coconut's two marks, and then those of the steps, as text."""

    thoughts: int | None = None
    """With None, it has no marks either."""
    steps: slice = slice(None)


class Writing(Curriculum):
    """A method that trains on text. Subclass it, set `name`, and write `rows`.

    Annotated attributes are options. It may also have its own `last_stage`, `loss` and
    `own_thought`. A model is asked with the first row of the last stage.
    """

    budget: Literal["most"] = "most"
    special_tokens: ClassVar[SpecialTokens] = SpecialTokens(
        before=("<|start-latent|>",), after=("<|end-latent|>",)
    )

    @abstractmethod
    def rows(self, stage: int, layout: Layout) -> Sequence[Row]:
        """Those that each example trains on at that stage, of which all stages have as many."""

    def last_stage(self, steps: int, max_latent_stage: int | None) -> int:
        """Given the most steps that an example has. With 0, the method has no stages."""
        return 0

    def for_text(self) -> Curriculum:
        return self

    def valid_nodes(self, tasks: Examples, hops: int) -> Bools:
        return tasks.on_the_way(hops)

    def gate_nodes(self, tasks: Examples, hops: int) -> Bools:
        return self.valid_nodes(tasks, hops)

    def layout_for(
        self, vocabulary: Vocabulary, max_lengths: MaxLengths, cap: int | None, c_thought: int
    ) -> Layout:
        last_stage = self.last_stage(max_lengths.steps, cap)
        layout = Layout(
            vocabulary,
            max_lengths,
            self.special_tokens,
            last_stage,
            cap,
            c_thought,
            hides_depth=True,
        )
        return replace(layout, special_tokens=self._cue_of(self._asked(layout)))

    def check_layout(self, layout: Layout) -> None:
        # A setting may have no effect on these examples, so it is tried on ones with more steps.
        max_lengths = layout.max_lengths._replace(
            steps=max(layout.max_lengths.steps, (layout.cap or 0) + 2)
        )

        def all_rows(cap: int | None, c_thought: int) -> list[list[Row]]:
            return self._all_rows(self.layout_for(layout.vocabulary, max_lengths, cap, c_thought))

        own, others = all_rows(layout.cap, layout.c_thought), {}
        if layout.c_thought > 1:
            others["c_thought"] = all_rows(layout.cap, 1)
        if layout.cap is not None and layout.cap < layout.max_lengths.steps:
            others["max_latent_stage"] = all_rows(None, layout.c_thought)
        for key, other in others.items():
            if other == own:
                raise ValueError(f"the {self.name} curriculum takes no {key}")

    def thought_counts(self, tasks: Examples, stages: Ints | int, layout: Layout) -> Ints:
        counts = np.array([rows[0].thoughts or 0 for rows in self._all_rows(layout)])
        return np.broadcast_to(counts[stages], len(tasks)).copy()

    def most_thoughts(self, layout: Layout) -> int:
        return max(row.thoughts or 0 for rows in self._all_rows(layout) for row in rows)

    def longest_tail(self, layout: Layout, top_stage: int) -> int:
        def slots(row: Row) -> int:
            cue = int(self._cue_of(row).length(row.thoughts or 0))
            return 1 + cue + _most_words(row, layout.max_lengths) + layout.max_lengths.answer

        return max(slots(row) for rows in self._all_rows(layout)[: top_stage + 1] for row in rows)

    def labels_each_thought(self, layout: Layout) -> bool:
        return False

    def has_marks(self, layout: Layout) -> bool:
        return any(row.thoughts is not None for rows in self._all_rows(layout) for row in rows)

    def needs_steps(self, layout: Layout) -> bool:
        return any(row.steps != slice(0) for rows in self._all_rows(layout) for row in rows)

    def collate(
        self, tasks: Examples, mix: StageMix, layout: Layout, rng: np.random.Generator
    ) -> tuple[Batch, Floats]:
        """Each example draws one stage. All of a batch's tokens of text weigh the same."""
        stages, kinds = mix.draw(len(tasks), rng), []
        for by_stage in zip(*self._all_rows(layout), strict=True):
            batch, is_text = written_rows(tasks, by_stage, stages, self.special_tokens, rng)
            batches = np.arange(len(tasks)) // (mix.batch_size or len(tasks))
            tokens_a_row = np.bincount(batches, is_text.sum(axis=1)) / np.bincount(batches)
            kinds.append((batch, (is_text / tokens_a_row[batches, None]).astype(np.float32)))
        return replace(kinds[0][0], further=tuple(kinds[1:])), kinds[0][1]

    def room(self, layout: Layout) -> Room:
        return Room(_most_words(self._asked(layout), layout.max_lengths), layout.max_lengths.answer)

    def exam(self, tasks: Examples, layout: Layout, rng: np.random.Generator) -> list[Batch]:
        """Each stage's text, and then the question."""
        stages = [self._text(tasks, stage, layout) for stage in range(layout.last_stage)]
        thoughts = self.thought_counts(tasks, layout.last_stage, layout)
        return [*stages, self._plain_question(tasks, thoughts, layout)]

    def marks(
        self, tasks: Examples, stage: int, exam: Sequence[Batch], readings: Sequence[Predictions]
    ) -> Bools:
        """Greedy decoding writes the whole text right if each token is, after the right ones."""
        top, text = readings[stage].top, exam[stage]
        is_valid = (text.valid & tasks.vocabulary.one_hot(top)).any(axis=2)
        return np.tile((is_valid | (top == text.label)).all(axis=1), (len(METRICS), 1))

    def bounds(self, tasks: Examples, stage: int, layout: Layout) -> dict[str, Bounds]:
        *_, forward = tasks.guessing(self.stage_nodes(tasks, stage + 1), tasks.frontier(stage + 1))
        chance = commonest_share(self._text(tasks, stage, layout).label)
        return dict.fromkeys(METRICS, Bounds(chance, 1.0, forward))

    def lens(
        self, exam: Sequence[Batch], readings: Sequence[Predictions], read: Reader, layout: Layout
    ) -> Floats:
        thoughts = np.arange(0, (self._asked(layout).thoughts or 0) + 1, layout.c_thought)
        slots = np.tile(len(layout.special_tokens.before) + thoughts, (len(exam[-1]), 1))
        return read(replace(exam[-1], readout=slots, room=ONE_TOKEN)).probabilities

    def lens_depths(self, tasks: Examples, layout: Layout) -> Ints:
        """A thought stands for a whole step, which is a hop only if it is one word."""
        steps = (self._asked(layout).thoughts or 0) // layout.c_thought
        return np.asarray(np.minimum(tasks.depth, steps) * (layout.max_lengths.step_words == 1))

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

    def _cue_of(self, row: Row) -> SpecialTokens:
        return NO_SPECIAL_TOKENS if row.thoughts is None else self.special_tokens

    def _text(self, tasks: Examples, stage: int, layout: Layout) -> Batch:
        rows, stages = self.rows(stage, layout)[:1], np.zeros(len(tasks), np.int64)
        return written_rows(tasks, rows, stages, self.special_tokens, np.random.default_rng(0))[0]


def _most_words(row: Row, max_lengths: MaxLengths) -> int:
    return min(len(range(max_lengths.steps)[row.steps]) * max_lengths.step_words, max_lengths.hops)


def written_rows(
    tasks: Examples,
    choices: Sequence[Row],
    chosen: Ints,
    cue: SpecialTokens,
    rng: np.random.Generator,
    least_width: int = 0,
) -> tuple[Batch, Bools]:
    """Each example in the row that it has `chosen`, and which readouts are of its text.

    The others repeat the text's last one.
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
    has_cue = np.array([row.thoughts is not None for row in choices])[chosen]
    readout = (cue.length(thoughts) * has_cue)[:, None] + place
    context, padding, tail, thinks = cue.tokens(
        tasks, thoughts, max(readout.max() + 1, least_width)
    )
    follows = is_text[:, 1:]
    tail[np.nonzero(follows)[0], readout[:, 1:][follows]] = label[:, :-1][follows]
    return Batch(context, padding, tail, thinks, readout, label, valid[rows, order]), is_text
