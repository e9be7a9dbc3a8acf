"""How a model is asked for its answer and its stages, in the way that its curriculum taught it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lyot_ray.curricula.batch import Batch, prompt_length, thinking_tokens
from lyot_ray.curricula.curriculum import Curriculum
from lyot_ray.curricula.stages import Layout
from lyot_ray.settings import is_ours
from lyot_ray.tasks.graphs import ABSENT, Floats, Ints, Tasks
from lyot_ray.tasks.vocabulary import Vocabulary

Reader = Callable[[Batch], Floats]
"""A model, as the probabilities that it gives at a batch's readouts: [row, readout, token]."""


@dataclass(frozen=True)
class Asker:
    curriculum: Curriculum
    vocabulary: Vocabulary

    def question(self, tasks: Tasks, thoughts: Ints, layout: Layout) -> Batch:
        """Asks only for the answer, after the curriculum's prompt and any number of thoughts."""
        curriculum, vocabulary = self.curriculum, self.vocabulary
        readout, label = thoughts[:, None] + curriculum.marks_answer, tasks.target[:, None]
        tokens = thinking_tokens(
            tasks, thoughts, readout.max() + 1, vocabulary, curriculum.feeds_back
        )
        question = Batch(*tokens, readout, label, label[..., None] == np.arange(len(vocabulary)))
        if is_ours(curriculum.exam) and is_ours(curriculum.encode):  # ours all have that prompt
            return question
        own = curriculum.exam(tasks, layout, np.random.default_rng(0))[-1]
        question.tail[:, 0] = own.tail[:, 0]
        return replace(question, context=own.context, padding=own.padding)

    def positions_needed(self, tasks: Tasks, thoughts: Ints | None) -> Ints:
        """With None, those of the prompt alone."""
        edges = (tasks.edges[..., 0] != ABSENT).sum(axis=1)
        tail = 0 if thoughts is None else thoughts + self.curriculum.marks_answer
        return np.asarray(prompt_length(0) + 3 * edges + tail)

    def answers(self, question: Batch, read: Reader, most_steps: int) -> Floats:
        """[row, token]. A text model first writes up to that many steps of its own."""
        if self.curriculum.decodes_freely:
            return self._after_own_steps(question, read, most_steps)
        return read(question)[:, -1]

    def stages(self, exam: Sequence[Batch], read: Reader, layout: Layout) -> Floats:
        """[task, stage, token], of which the last is the answer."""
        found = np.concatenate([read(batch) for batch in exam], axis=1)
        if self.curriculum.decodes_freely:
            found[:, -1] = self._after_own_steps(exam[0], read, layout.last_stage)
        return found

    def lens(self, exam: Sequence[Batch], stages: Floats, read: Reader, layout: Layout) -> Floats:
        """The same, with each stage read on the way to the answer, on the task's own prompt."""
        if not self.curriculum.shows_label:  # no stage has a prompt of its own
            return stages
        whole = exam[-1]
        slots = np.minimum(np.arange(layout.last_stage + 1) * layout.c_thought, whole.readout)
        slots[:, -1:] = whole.readout
        return read(replace(whole, readout=slots))

    def _after_own_steps(self, batch: Batch, read: Reader, most_steps: int) -> Floats:
        """What follows greedy steps and `[A]`. A row that is late with its `[A]` is given it."""
        tail, marker = batch.tail[:, :1], self.vocabulary["[A]"]
        for slot in range(most_steps + 2):
            ended = (tail == marker).cumsum(axis=1) > 0
            readout = (~ended).sum(axis=1, keepdims=True).clip(max=slot)
            so_far = replace(batch, tail=tail, is_thought=np.zeros_like(ended), readout=readout)
            probabilities = read(so_far)[:, 0]
            if ended[:, -1].all():
                break
            written = np.where(slot == most_steps, marker, probabilities.argmax(axis=1))
            tail = np.concatenate([tail, written[:, None]], axis=1)
        return probabilities
