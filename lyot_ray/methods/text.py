"""A chain of thought in tokens, and the curricula with thoughts, pauses or nothing in its place."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from lyot_ray.methods.batch import NO_SPECIAL_TOKENS, PAUSE, Batch, Room, SpecialTokens
from lyot_ray.methods.curriculum import Budget
from lyot_ray.methods.labelled import Path, Ring
from lyot_ray.methods.metrics import Bounds
from lyot_ray.methods.stages import Layout, StageMix
from lyot_ray.methods.writing import Row, Writing, written_rows
from lyot_ray.tasks.examples import Bools, Examples, Floats


class Replace(Writing):
    """Meta's Coconut (arXiv 2412.06769): stage k has thoughts in place of the first k steps."""

    name: ClassVar[str] = "replace"

    def last_stage(self, steps: int, max_latent_stage: int | None) -> int:
        """Past `max_latent_stage` comes one more, which drops the steps that are left."""
        return steps if max_latent_stage is None else min(steps, max_latent_stage + 1)

    def rows(self, stage: int, layout: Layout) -> list[Row]:
        replaced = stage if layout.cap is None else min(stage, layout.cap)
        steps = slice(0) if stage == layout.last_stage else slice(stage, None)
        return [Row(replaced * layout.c_thought, steps)]

    def needs_steps(self, layout: Layout) -> bool:
        return True


class Remove(Replace):
    """Stepwise internalisation (Deng and others, arXiv 2405.14838): the same, with no thoughts."""

    name: ClassVar[str] = "remove"

    def rows(self, stage: int, layout: Layout) -> list[Row]:
        return [Row(steps=row.steps) for row in super().rows(stage, layout)]

    def needs_steps(self, layout: Layout) -> bool:
        return False


class Pause(Ring):
    """`ring` with pause tokens: as many positions to compute in, but nothing is fed back."""

    name: ClassVar[str] = "pause"
    special_tokens: ClassVar[SpecialTokens] = SpecialTokens(thought=PAUSE)

    def for_text(self) -> Writing:
        return _PausesOnText()


class Text(Path):
    """All the steps, `[A]` and the answer. It all trains at once, and a stage only scores a hop."""

    name: ClassVar[str] = "text"
    budget: Budget = "depth"
    special_tokens: ClassVar[SpecialTokens] = NO_SPECIAL_TOKENS

    def check_layout(self, layout: Layout) -> None:
        if layout.c_thought > 1 or layout.last_stage < layout.max_lengths.hops:
            raise ValueError("a text chain of thought takes neither c_thought nor max_latent_stage")
        if layout.hides_depth:
            raise ValueError("a text chain of thought ends when it likes, so it takes no budget")

    def for_text(self) -> Writing:
        return _StepsOnText()

    def needs_steps(self, layout: Layout) -> bool:
        return True

    def longest_tail(self, layout: Layout, top_stage: int) -> int:
        return 1 + layout.max_lengths.hops + layout.max_lengths.answer

    def collate(
        self, tasks: Examples, mix: StageMix, layout: Layout, rng: np.random.Generator
    ) -> tuple[Batch, Floats]:
        batch, is_text = self._written_out(tasks, layout, rng)
        return batch, (is_text / is_text.sum(axis=1, keepdims=True)).astype(np.float32)

    def room(self, layout: Layout) -> Room:
        return Room(layout.max_lengths.hops, layout.max_lengths.answer)

    def exam(self, tasks: Examples, layout: Layout, rng: np.random.Generator) -> list[Batch]:
        """Each hop is scored after the true ones before it. The answer is left to decoding."""
        (batch, _), hops = self._written_out(tasks, layout, rng), slice(layout.last_stage)
        parts = {name: getattr(batch, name)[:, hops] for name in ("readout", "label", "valid")}
        question = self._plain_question(tasks, tasks.hops, layout)
        return [replace(batch, **parts), question] if layout.last_stage else [question]

    def bounds(self, tasks: Examples, stage: int, layout: Layout) -> dict[str, Bounds]:
        """A written step follows from the one before it, which narrows the choice."""
        found = super().bounds(tasks, stage, layout)
        return found | {"acc": replace(found["acc"], ceiling=1.0)}

    def _written_out(
        self, tasks: Examples, layout: Layout, rng: np.random.Generator
    ) -> tuple[Batch, Bools]:
        all_alike = np.zeros(len(tasks), np.int64)
        return written_rows(
            tasks, [Row()], all_alike, NO_SPECIAL_TOKENS, rng, layout.last_stage + 2
        )


# A built-in's name stays with the first class that has it, so only `for_text` reaches these two.


class _PausesOnText(Replace):
    name: ClassVar[str] = "pause"
    special_tokens: ClassVar[SpecialTokens] = replace(Replace.special_tokens, thought=PAUSE)


class _StepsOnText(Writing):
    name: ClassVar[str] = "text"

    def rows(self, stage: int, layout: Layout) -> list[Row]:
        return [Row()]
