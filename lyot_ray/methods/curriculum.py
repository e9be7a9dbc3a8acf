"""A curriculum: the rows that a model trains on, how it is asked, and how its stages are marked."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np

from lyot_ray.errors import InputError
from lyot_ray.methods.batch import THOUGHT, Batch, Predictions, Reader, Room, SpecialTokens
from lyot_ray.methods.metrics import Bounds, label_bounds, label_marks
from lyot_ray.methods.stages import Layout, StageMix
from lyot_ray.settings import Variant, is_ours
from lyot_ray.tasks.examples import ABSENT, Bools, Examples, Floats, Ints, MaxLengths, pick, widened
from lyot_ray.tasks.vocabulary import Vocabulary

Budget = Literal["auto", "depth", "most"]
"""A thought for each hop, or the last stage's number for every task, which hides its depth.

A run's config turns `auto` into `most` where depths are mixed, and otherwise into `depth`.
"""


class Curriculum(Variant):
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
        """Those, but a task whose search has run out repeats its last stage that had any."""
        nodes_at: Callable[..., Bools] = self.gate_nodes if for_gate else self.valid_nodes
        # A user's class may work in place on what it is given.
        nodes = np.asarray(nodes_at(tasks if is_ours(nodes_at) else deepcopy(tasks), hops))
        if self._gives_most() and nodes.shape == (len(tasks), tasks.vocabulary.node_ids):
            has_run_out = (hops > tasks.hops) & ~nodes.any(axis=1)
            if has_run_out.any():
                earlier = self.stage_nodes(tasks, hops - 1, for_gate=for_gate)
                return np.where(has_run_out[:, None], earlier, nodes)
        return nodes

    # Its stages and thoughts.

    def layout_for(
        self, vocabulary: Vocabulary, max_lengths: MaxLengths, cap: int | None, c_thought: int
    ) -> Layout:
        last_stage = max_lengths.hops if cap is None else min(max_lengths.hops, cap)
        return Layout(
            vocabulary,
            max_lengths,
            self.special_tokens,
            last_stage,
            cap,
            c_thought,
            self._gives_most(),
        )

    def check_layout(self, layout: Layout) -> None:
        """Raises for settings that it would otherwise have to ignore."""

    def for_text(self) -> "Curriculum":
        """What it is for a pretrained model, whose steps have many tokens each."""
        raise InputError(
            f"the {self.name} curriculum labels each thought with one word, which a step of text "
            "isn't: a pretrained model takes replace, remove, pause, text, codi or a Writing"
        )

    def ignores_depth(self) -> bool:
        """Whether a trained model has one number of thoughts for all tasks, even deeper ones."""
        return self._gives_most()

    def _gives_most(self) -> bool:
        return self.budget == "most"

    def thought_counts(self, tasks: Examples, stages: Ints | int, layout: Layout) -> Ints:
        """How many each task gets at its stage."""
        return np.minimum(stages, layout.final_stages(tasks)) * layout.c_thought

    def most_thoughts(self, layout: Layout) -> int:
        return layout.last_stage * layout.c_thought

    def most_passes(self, layout: Layout) -> int:
        """Each thought that is fed back starts a pass, as it needs the output before it."""
        return self.most_thoughts(layout) * (layout.special_tokens.thought == THOUGHT) + 1

    def longest_tail(self, layout: Layout, top_stage: int) -> int:
        """The most slots that a run has trained, if it has come as far as that stage."""
        return layout.slots(top_stage)

    def labels_each_thought(self, layout: Layout) -> bool:
        return layout.c_thought == 1

    def has_marks(self, layout: Layout) -> bool:
        """Whether any of its rows has Coconut's tokens around its thoughts."""
        return bool(layout.special_tokens.before)

    def needs_steps(self, layout: Layout) -> bool:
        """Whether it would be another method on examples that have no steps."""
        return False

    def own_thought(self) -> Any:
        """The `Thought` that it feeds back in place of a plain hidden state, if any."""

    def why_no_thoughts(self, layout: Layout) -> str | None:
        return (
            None
            if layout.special_tokens.thought
            else f"the {self.name} curriculum writes its steps as text"
        )

    def why_no_feedback(self, layout: Layout) -> str | None:
        feeds_back = layout.special_tokens.thought == THOUGHT
        return None if feeds_back else f"the {self.name} curriculum feeds nothing back"

    # How it trains.

    def collate(
        self, tasks: Examples, mix: StageMix, layout: Layout, rng: np.random.Generator
    ) -> tuple[Batch, Floats]:
        """Rows to train on, and the weight of each readout."""
        batch, weights = self.encode(tasks, mix.stage, layout, rng), mix.weights(len(tasks), rng)
        answers = np.arange(mix.stage + 1) >= layout.final_stages(tasks)[:, None]
        if tasks.answers.shape[1] > 1 and answers.any():
            return _with_whole_answers(batch, weights, answers, tasks.answers)
        return batch, weights

    def encode(
        self, tasks: Examples, stage: int, layout: Layout, rng: np.random.Generator
    ) -> Batch:
        """One batch for all stages up to `stage`. A row repeats its final stage beyond that."""
        vocabulary, rows = layout.vocabulary, np.arange(len(tasks))
        final = layout.final_stages(tasks)[:, None]
        stages = np.minimum(np.arange(stage + 1), final)
        answers = stages == final
        readout = stages * layout.c_thought + answers

        valid = np.zeros((len(tasks), stage + 1, len(vocabulary)), bool)
        for asked in range(min(stage + 1, layout.last_stage)):
            valid[:, asked, : vocabulary.node_ids] = self.stage_nodes(tasks, asked + 1)
        valid[answers] = False
        valid[rows, :, tasks.answers[:, 0]] |= answers

        tokens = layout.special_tokens.tokens(
            tasks, stages[:, -1] * layout.c_thought, readout.max() + 1
        )
        return Batch(*tokens, readout, pick(valid, rng), valid)

    def loss(self, model: Callable[..., Any], batch: Sequence[Any]) -> Any:
        """One number. `batch` has each kind of row, and `model(rows)` runs the model on one."""
        return sum(model(rows).loss for rows in batch)

    def may_tie_rows(self) -> bool:
        """Whether its loss needs all of a batch at once, and can't be summed part by part."""
        return type(self).loss is not Curriculum.loss

    # How it is asked and marked.

    def room(self, layout: Layout) -> Room:
        return Room(answer=layout.max_lengths.answer)

    def question(self, tasks: Examples, thoughts: Ints, layout: Layout) -> Batch:
        """Asks only for the answer, after the curriculum's prompt and any number of thoughts."""
        question = self._plain_question(tasks, thoughts, layout)
        if is_ours(self.exam) and is_ours(self.encode):  # ours all have that prompt
            return question
        own = self.exam(tasks, layout, np.random.default_rng(0))[-1]
        question.tail[:, 0] = own.tail[:, 0]
        return replace(question, context=own.context, padding=own.padding)

    def _plain_question(self, tasks: Examples, thoughts: Ints, layout: Layout) -> Batch:
        readout, label = layout.special_tokens.length(thoughts)[:, None], tasks.answers[:, :1]
        tokens = layout.special_tokens.tokens(tasks, thoughts, readout.max() + 1)
        return Batch(*tokens, readout, label, layout.vocabulary.one_hot(label), self.room(layout))

    def exam(self, tasks: Examples, layout: Layout, rng: np.random.Generator) -> list[Batch]:
        """Batches whose readouts, side by side, are all the stages. The last ends in a question."""
        return [self.encode(tasks, layout.last_stage, layout, rng)]

    def marks(
        self, tasks: Examples, stage: int, exam: Sequence[Batch], readings: Sequence[Predictions]
    ) -> Bools:
        """[metric, task]: which pass each gate metric, of tasks that have more stages to come."""
        spread = np.concatenate([each.probabilities for each in readings], axis=1)[:, stage]
        label = np.concatenate([batch.label for batch in exam], axis=1)[:, stage]
        return label_marks(spread, label, self.stage_nodes(tasks, stage + 1, for_gate=True))

    def bounds(self, tasks: Examples, stage: int, layout: Layout) -> dict[str, Bounds]:
        """Of those marks."""
        allowed = self.stage_nodes(tasks, stage + 1)
        if allowed.shape != (len(tasks), tasks.vocabulary.node_ids) or not allowed.any(1).all():
            raise InputError(
                f"valid_nodes of the {self.name} curriculum must return [task, node id] booleans "
                f"with at least one node for each task, and at {stage + 1} hop(s) it doesn't"
            )
        return label_bounds(tasks, allowed, self.stage_nodes(tasks, stage + 1, for_gate=True))

    def lens(
        self, exam: Sequence[Batch], readings: Sequence[Predictions], read: Reader, layout: Layout
    ) -> Floats:
        """[task, hop, token]: each hop on the way to the answer, on the task's own prompt."""
        return np.concatenate([each.probabilities for each in readings], axis=1)

    def lens_depths(self, tasks: Examples, layout: Layout) -> Ints:
        """How many hops each task's thoughts stand for."""
        thoughts = self.thought_counts(tasks, layout.last_stage, layout)
        return np.asarray(np.min([layout.final_stages(tasks), thoughts, tasks.hops], axis=0))

    def meanings(self, steps: Sequence[str]) -> list[str]:
        """What an example's thoughts stand for, where `c_thought` is 1."""
        return " ".join(steps).split()


def _with_whole_answers(
    batch: Batch, weights: Floats, is_answer: Bools, answers: Ints
) -> tuple[Batch, Floats]:
    """With a readout for each later token of an answer. They share their stage's weight evenly."""
    follows = (answers[:, 1:] != ABSENT) & is_answer[:, -1:]
    readout = batch.readout[:, -1:] + follows * np.arange(1, answers.shape[1])
    tail = widened(batch.tail, max(batch.tail.shape[1], readout.max() + 1), batch.tail[0, -1])
    tail[np.nonzero(follows)[0], readout[follows]] = answers[:, :-1][follows]
    label = np.where(follows, answers[:, 1:], answers[:, :1])
    shared = np.where(is_answer, weights / (1 + follows.sum(axis=1, keepdims=True)), weights)
    later = follows * (shared * is_answer).sum(axis=1, keepdims=True)
    more = {"readout": readout, "label": label}
    more["valid"] = label[..., None] == np.arange(batch.valid.shape[2])
    joined: Any = {k: np.concatenate([getattr(batch, k), v], axis=1) for k, v in more.items()}
    thinks = widened(batch.is_thought, tail.shape[1], False)
    weights = np.concatenate([shared, later], axis=1, dtype=np.float32)
    return replace(batch, tail=tail, is_thought=thinks, **joined), weights
