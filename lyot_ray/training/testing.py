"""What a run is scored on when it ends: its test split, and its task's benchmarks."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple, Self

import numpy as np

from lyot_ray.checkpoints.lineage import Lineage
from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import InputError, errors_in
from lyot_ray.evaluation.evaluator import Evaluator
from lyot_ray.evaluation.predicting import check_positions
from lyot_ray.evaluation.timing import Timing, scoring_hardware
from lyot_ray.model.latent import LatentModel
from lyot_ray.records import Score
from lyot_ray.tasks.examples import Examples
from lyot_ray.tasks.splits import Split
from lyot_ray.tasks.texts import Texts
from lyot_ray.training.seen import seen_by


@dataclass(frozen=True)
class TestResult:
    scores: dict[str, Score] = field(default_factory=dict)
    predictions: dict[str, Sequence[Any]] = field(default_factory=dict)
    """The columns of that table."""
    columns: dict[str, Any] = field(default_factory=dict)
    """The test split's columns of the run's row."""
    benchmarks: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def of_test_split(cls, evaluator: Evaluator, model: LatentModel) -> Self:
        found = evaluator.predict(model, timing := Timing())
        scores, table = evaluator.answer_scores(found, "test"), evaluator.table(found)
        scores |= {f"test/{k}": v for k, v in evaluator.stage_scores(found).items()}
        scores |= evaluator.lens_scores(found, model)
        columns = {
            "test_acc": scores["test/acc"].value,
            "test_n": scores["test/acc"].n,
            "test_no_candidate": scores["test/no_candidate"].value,
            **{f"test_{name}": fmean(table[name]) for name in ("thoughts", "tokens", "passes")},
            "test_seconds": timing.seconds_each,
            "test_batch_size": timing.batch_size,
            "test_hardware": scoring_hardware(model.device),
        }
        return cls(scores, table, columns)

    def __or__(self, other: "TestResult") -> "TestResult":
        predictions: dict[str, Sequence[Any]] = {
            name: [*self.predictions.get(name, ()), *other.predictions.get(name, ())]
            for name in self.predictions | other.predictions
        }
        columns, benchmarks = self.columns | other.columns, self.benchmarks | other.benchmarks
        return TestResult(self.scores | other.scores, predictions, columns, benchmarks)

    def benchmarks_column(self, earlier: Mapping[str, Any] | None = None) -> str | None:
        both = {**(earlier or {}), **self.benchmarks}
        return json.dumps(both) if both else None


class Benchmark(NamedTuple):
    """A benchmark's questions that a run may be scored on, each once."""

    tasks: Examples
    left_out: int
    """How many more it has that are in training or validation, or that an ancestor trained on."""

    @classmethod
    def of(cls, config: RunConfig, lineage: Lineage, name: str) -> Self:
        assert isinstance(config.task, Texts)
        tasks = config.task.benchmark(name, config.vocabulary)
        method, layout = config.method, config.layout
        thoughts = method.thought_counts(tasks, layout.last_stage, layout)
        with errors_in(f"the benchmark {name}"):
            needed = method.positions_needed(tasks, thoughts, layout)
            check_positions(needed, config.model.n_positions)
        tasks, splits = tasks[~tasks.repeats()], config.task.split_files(config.vocabulary)
        # Validation may have chosen the weights, so its questions are no more held out.
        used = np.union1d(
            splits.trained_questions, splits.examples[Split.VALIDATION].question_ids()
        )
        is_seen = np.isin(tasks.question_ids(), used) | seen_by(lineage, tasks).rows
        if is_seen.all():
            raise InputError(
                f"every question of the benchmark {name} is one that the run trains or validates on"
            )
        return cls(tasks[~is_seen], int(is_seen.sum()))


def scored_benchmarks(
    config: RunConfig, model: LatentModel, lineage: Lineage, names: Iterable[str]
) -> TestResult:
    result, hashes = TestResult(), config.benchmark_hashes()
    for name in names:
        tasks, left_out = Benchmark.of(config, lineage, name)
        rng = np.random.default_rng(0)
        evaluator = Evaluator(tasks, config.method, config.layout, rng, answers_only=True)
        found = evaluator.predict(model)
        scores = evaluator.answer_scores(found, prefix := f"test/{name}")
        if left_out:
            scores[f"{prefix}/left_out"] = Score(left_out)
        facts = {"acc": scores[f"{prefix}/acc"].value, "n": len(tasks), "left_out": left_out}
        summary = {name: facts | {"questions": hashes[name]}}
        result |= TestResult(scores, evaluator.table(found, name), benchmarks=summary)
    return result
