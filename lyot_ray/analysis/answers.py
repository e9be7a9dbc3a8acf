"""Which test questions each seed of two arms got right, from the stored predictions."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lyot_ray.analysis.groups import Group
from lyot_ray.analysis.question_noise import Answers, QuestionNoise
from lyot_ray.store.schema import RunRow


class Accuracies(NamedTuple):
    """Each arm's accuracies by seed, with the noise of their questions."""

    values: list[list[float]]
    noise: QuestionNoise
    warning: str | None = None
    """What a reader must know if the arms weren't asked the same questions."""


class StoredAnswers:
    """A reader of the runs' predictions, which reads each once for all looks and comparisons."""

    def __init__(self) -> None:
        self._tables: dict[tuple[str, str, str | None], pa.Table] = {}

    def accuracies(self, a: Group, b: Group, *, on_validation: bool) -> Accuracies:
        """The accuracies of two rows that have the same seeds.

        No answers to validation questions are stored.
        """
        values, pair = [[*group.by_seed.values()] for group in (a, b)], f"{a.label} and {b.label}"
        if on_validation or not (answers := self._answers(a, b)):
            warning = f"{pair} weren't scored on as many questions."
            return Accuracies(
                values, _largest_noise(a, b), warning if a.questions != b.questions else None
            )
        ours, theirs = (each.weights > 0 for each in answers)
        if not (a.shares_questions or b.shares_questions) or (ours == theirs).all():
            return Accuracies(values, QuestionNoise.of(*answers))
        if not (common := ours & theirs).any(axis=1).all():
            return Accuracies(
                values, QuestionNoise.of(*answers), f"{pair} have other test questions."
            )
        # Each arm leaves out what its own ancestors trained on, which may be the harder questions.
        weights = common / common.sum(axis=1, keepdims=True)
        return Accuracies(
            [(weights * each.correct).sum(axis=1).tolist() for each in answers],
            QuestionNoise.of(*(Answers(weights, each.correct) for each in answers)),
            f"{pair} weren't scored on the same questions, so the verdict is on the "
            f"{common.sum(axis=1).min():,} that they have in common.",
        )

    def _answers(self, a: Group, b: Group) -> tuple[Answers, Answers] | None:
        tables = [self._predictions(group, run) for group in (a, b) for run in group.counted]
        if not all(map(len, tables)):
            return None
        questions = pa.concat_tables(tables)["prompt"].combine_chunks().dictionary_encode()
        ends = np.cumsum([len(table) for table in tables])[:-1]
        asked = np.split(questions.indices.to_numpy(), ends)
        correct = [table["correct"].fill_null(False).to_numpy() for table in tables]
        count, first_of_b = len(questions.dictionary), len(a.counted)
        return (
            _by_seed(a.counted, asked[:first_of_b], correct[:first_of_b], count),
            _by_seed(b.counted, asked[first_of_b:], correct[first_of_b:], count),
        )

    def _predictions(self, group: Group, run: RunRow) -> pa.Table:
        if (key := (run.sweep, run.run_id, group.benchmark)) not in self._tables:
            self._tables[key] = group.predictions(run).select(["prompt", "correct"])
        return self._tables[key]


def _by_seed(
    runs: Sequence[RunRow], asked: Sequence[np.ndarray], correct: Sequence[np.ndarray], count: int
) -> Answers:
    """One arm's answers by seed. Where a row pools configs, a seed is the mean of its runs."""
    runs_a_seed = Counter(run.seed for run in runs)
    seeds = sorted(runs_a_seed)
    weights, scores = np.zeros((2, len(seeds), count))
    for run, questions, is_right in zip(runs, asked, correct, strict=True):
        share = 1 / len(questions) / runs_a_seed[run.seed]
        weights[seeds.index(run.seed)] += share * np.bincount(questions, minlength=count)
        scores[seeds.index(run.seed)] += share * np.bincount(questions, is_right, count)
    return Answers(weights, np.divide(scores, weights, out=scores, where=weights > 0))


def _largest_noise(a: Group, b: Group) -> QuestionNoise:
    each = max(min(reading.tasks for group in (a, b) for reading in group.scored), 1)
    if a.shares_questions or b.shares_questions:
        return QuestionNoise.at_most(fmean(a.by_seed.values()), fmean(b.by_seed.values()), each)
    return QuestionNoise(0.0, each * len(a.by_seed), overlap=0.0)
