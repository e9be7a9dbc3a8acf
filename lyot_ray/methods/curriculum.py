"""A curriculum: a method that goes through stages, and labels its thoughts."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np

from lyot_ray.errors import InputError
from lyot_ray.methods.batch import Batch, NewTokens
from lyot_ray.methods.method import Method
from lyot_ray.methods.metrics import Bounds, label_bounds, label_metrics
from lyot_ray.methods.predictions import Predict, Predictions
from lyot_ray.methods.special_tokens import SpecialTokens
from lyot_ray.methods.stages import Layout, StageMix
from lyot_ray.settings import is_ours
from lyot_ray.tasks.examples import ABSENT, Bools, Examples, Floats, Ints, MaxLengths, pick, widened
from lyot_ray.tasks.vocabulary import Vocabulary

Budget = Literal["auto", "depth", "most"]
"""A thought for each hop, or the last stage's number for every task, which hides its depth.

A run's config turns `auto` into `most` where depths are mixed, and otherwise into `depth`.
"""


class Curriculum(Method):
    """What each stage asks for. Subclass it, set `name`, and write `valid_nodes`.

    Annotated attributes are options. Chance and ceiling follow from the words that it returns.
    For a method that writes text and labels no thought, subclass `Writing`.
    """

    budget: Budget = "auto"
    special_tokens: ClassVar[SpecialTokens] = SpecialTokens()

    @abstractmethod
    def valid_nodes(self, tasks: Examples, hops: int) -> Bools:
        """[task, word or node id]: the right answers at that hop, counted from 1."""

    def gate_nodes(self, tasks: Examples, hops: int) -> Bools:
        """[task, word or node id]: what `set_acc` and `coverage` count at that hop."""
        return tasks.frontier(hops)

    def stage_nodes(self, tasks: Examples, hops: int, *, for_gate: bool = False) -> Bools:
        """The valid or the gate's nodes. A task whose search has run out repeats its last ones."""
        nodes_at: Callable[..., Bools] = self.gate_nodes if for_gate else self.valid_nodes
        # A user's class may work in place on what it is given.
        nodes = np.asarray(nodes_at(tasks if is_ours(nodes_at) else deepcopy(tasks), hops))
        if self._gives_most() and nodes.shape == (len(tasks), tasks.vocabulary.node_ids):
            has_run_out = (hops > tasks.hops) & ~nodes.any(axis=1)
            if has_run_out.any():
                earlier = self.stage_nodes(tasks, hops - 1, for_gate=for_gate)
                return np.where(has_run_out[:, None], earlier, nodes)
        return nodes

    # Stages and thoughts.

    def layout_for(
        self, vocabulary: Vocabulary, max_lengths: MaxLengths, cap: int | None, c_thought: int
    ) -> Layout:
        last_stage = max_lengths.hops if cap is None else min(max_lengths.hops, cap)
        stages = last_stage, cap, c_thought, self._gives_most()
        return Layout(vocabulary, max_lengths, self.special_tokens, *stages)

    def check_layout(self, layout: Layout) -> None:
        pass

    def text_form(self) -> type | None:
        raise InputError(
            f"the {self.name} curriculum labels each thought with one word, which a step of text "
            "isn't: a pretrained model takes replace, remove, pause, text, codi, a Writing or "
            "a Method"
        )

    def ignores_depth(self) -> bool:
        return self._gives_most()

    def thinks_by_depth(self, layout: Layout) -> bool:
        return self.budget == "depth" and layout.special_tokens.thought is not None

    def _gives_most(self) -> bool:
        return self.budget == "most"

    def thought_counts(self, tasks: Examples, stages: Ints | int, layout: Layout) -> Ints:
        return np.minimum(stages, layout.final_stages(tasks)) * layout.c_thought

    def most_thoughts(self, layout: Layout) -> int:
        return layout.last_stage * layout.c_thought

    def longest_suffix(self, layout: Layout, top_stage: int) -> int:
        return layout.positions(top_stage)

    def labels_each_thought(self, layout: Layout) -> bool:
        return layout.c_thought == 1

    # Training.

    def collate(
        self, tasks: Examples, mix: StageMix, layout: Layout, rng: np.random.Generator
    ) -> Batch:
        batch = self.encode(tasks, mix.stage, layout, rng)
        batch = replace(batch, weights=mix.weights(len(tasks), rng))
        is_answer = np.arange(mix.stage + 1) >= layout.final_stages(tasks)[:, None]
        if tasks.answers.shape[1] > 1 and is_answer.any():
            return _with_whole_answers(batch, is_answer, tasks.answers)
        return batch

    def encode(
        self, tasks: Examples, stage: int, layout: Layout, rng: np.random.Generator
    ) -> Batch:
        """One batch for all stages up to `stage`. A row repeats its final stage beyond that."""
        vocabulary, rows = layout.vocabulary, np.arange(len(tasks))
        final = layout.final_stages(tasks)[:, None]
        stages = np.minimum(np.arange(stage + 1), final)
        is_answer = stages == final
        label_positions = stages * layout.c_thought + is_answer

        valid = np.zeros((len(tasks), stage + 1, len(vocabulary)), bool)
        for asked in range(min(stage + 1, layout.last_stage)):
            valid[:, asked, : vocabulary.node_ids] = self.stage_nodes(tasks, asked + 1)
        valid[is_answer] = False
        valid[rows, :, tasks.answers[:, 0]] |= is_answer

        thoughts = stages[:, -1] * layout.c_thought
        labels = label_positions, pick(valid, rng), valid
        return layout.special_tokens.batch(tasks, thoughts, *labels)

    def loss(self, model: Any, batch: Sequence[Batch], step: int = 0) -> Any:
        """`batch` has each kind of row, and `model(rows)` runs the model on one kind."""
        return sum(model(rows).loss for rows in batch)

    def thinks_about(self, batch: Batch) -> bool:
        return batch.thoughts > 0

    def loss_input(self, batch: Batch) -> tuple[Batch, ...]:
        return batch, *batch.others

    def has_static_step(self) -> bool:
        return self.has_known_step()

    def needs_whole_batch(self) -> bool:
        return type(self).loss is not Curriculum.loss

    # Scoring.

    def generation_limits(self, layout: Layout) -> NewTokens:
        return NewTokens(answer=layout.max_lengths.answer)

    def prompt_batch(self, tasks: Examples, thoughts: Ints, layout: Layout) -> Batch:
        batch = self._usual_prompt_batch(tasks, thoughts, layout)
        if is_ours(self.evaluation_batches) and is_ours(self.encode):  # ours all have that prompt
            return batch
        own = self.evaluation_batches(tasks, layout, np.random.default_rng(0))[-1]
        batch.suffix[:, 0] = own.suffix[:, 0]
        return replace(batch, context=own.context, padding=own.padding)

    def _usual_prompt_batch(self, tasks: Examples, thoughts: Ints, layout: Layout) -> Batch:
        tokens, label = layout.special_tokens, tasks.answers[:, :1]
        labels = tokens.length(thoughts)[:, None], label, layout.vocabulary.one_hot(label)
        batch = tokens.batch(tasks, thoughts, *labels)
        return replace(batch, max_new_tokens=self.generation_limits(layout))

    def evaluation_batches(
        self, tasks: Examples, layout: Layout, rng: np.random.Generator
    ) -> list[Batch]:
        return [self.encode(tasks, layout.last_stage, layout, rng)]

    def stage_metrics(
        self, tasks: Examples, stage: int, batches: Sequence[Batch], found: Sequence[Predictions]
    ) -> Bools:
        """[metric, task]: which pass each gate metric, of tasks that have more stages to come."""
        probabilities = np.concatenate([each.probabilities for each in found], axis=1)[:, stage]
        label = np.concatenate([batch.label for batch in batches], axis=1)[:, stage]
        frontier = self.stage_nodes(tasks, stage + 1, for_gate=True)
        return label_metrics(probabilities, label, frontier)

    def bounds(self, tasks: Examples, stage: int, layout: Layout) -> dict[str, Bounds]:
        """The chance and the ceiling of each of `stage_metrics`."""
        allowed = self.stage_nodes(tasks, stage + 1)
        if allowed.shape != (len(tasks), tasks.vocabulary.node_ids) or not allowed.any(1).all():
            raise InputError(
                f"valid_nodes of the {self.name} curriculum must return [task, node id] booleans "
                f"with at least one node for each task, and at {stage + 1} hop(s) it doesn't"
            )
        return label_bounds(tasks, allowed, self.stage_nodes(tasks, stage + 1, for_gate=True))

    def lens(
        self, prompts: Batch, found: Sequence[Predictions], predict: Predict, layout: Layout
    ) -> Floats:
        """[task, hop, token]: each hop on the way to the answer, on the task's own prompt."""
        return np.concatenate([each.probabilities for each in found], axis=1)

    def lens_depths(self, tasks: Examples, layout: Layout) -> Ints:
        thoughts = self.thought_counts(tasks, layout.last_stage, layout)
        return np.asarray(np.min([layout.final_stages(tasks), thoughts, tasks.hops], axis=0))

    def meanings(self, steps: Sequence[str]) -> list[str]:
        return " ".join(steps).split()


def _with_whole_answers(batch: Batch, is_answer: Bools, answers: Ints) -> Batch:
    """Adds a label for each later token of an answer. They share their stage's weight evenly."""
    follows = (answers[:, 1:] != ABSENT) & is_answer[:, -1:]
    positions = batch.label_positions[:, -1:] + follows * np.arange(1, answers.shape[1])
    width = max(batch.suffix.shape[1], positions.max() + 1)
    suffix = widened(batch.suffix, width, batch.suffix[0, -1])
    suffix[np.nonzero(follows)[0], positions[follows]] = answers[:, :-1][follows]
    label = np.where(follows, answers[:, 1:], answers[:, :1])
    valid = label[..., None] == np.arange(batch.valid.shape[2])

    weights = np.asarray(batch.weights)
    shared = np.where(is_answer, weights / (1 + follows.sum(axis=1, keepdims=True)), weights)
    later = follows * (shared * is_answer).sum(axis=1, keepdims=True)
    return replace(
        batch,
        suffix=suffix,
        is_thought=widened(batch.is_thought, width, False),
        label_positions=np.concatenate([batch.label_positions, positions], axis=1),
        label=np.concatenate([batch.label, label], axis=1),
        valid=np.concatenate([batch.valid, valid], axis=1),
        weights=np.concatenate([shared, later], axis=1, dtype=np.float32),
    )
