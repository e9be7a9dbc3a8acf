"""A run's history as arrays, from its epochs or straight from its metrics file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from lyot_ray.records import LAST_STAGE, EpochRecord, Score
from lyot_ray.tasks.examples import Floats, Ints

COLUMNS = ("epoch", "step", "stage", "metric", "value", "n", "chance", "ceiling")


@dataclass(frozen=True)
class Curves:
    """A run's scores by epoch. `values` is [metric, epoch], and NaN where an epoch lacks one."""

    steps: Ints
    stages: Ints
    values: Floats
    rows: Mapping[str, int]
    """Each metric's place in `values`."""
    scores: Mapping[str, Score]
    """One of each metric's scores, for its `n`, chance and ceiling, which no epoch changes."""

    @classmethod
    def of(cls, history: Sequence[EpochRecord]) -> Self:
        scores = {name: score for record in history for name, score in record.scores.items()}
        missing = Score(np.nan)
        values = [[r.scores.get(name, missing).value for r in history] for name in scores]
        steps, stages = (np.array([getattr(r, k) for r in history], int) for k in ("step", "stage"))
        rows = {name: row for row, name in enumerate(scores)}
        return cls(steps, stages, np.reshape(values, (len(rows), len(history))), rows, scores)

    @classmethod
    def of_table(cls, metrics: pa.Table) -> Self:
        """The curves in the `COLUMNS` of one run's metrics, less the warm-up, which is epoch 0."""
        if not len(metrics):
            return cls.of([])
        (batch,) = metrics.combine_chunks().to_batches()
        names = batch["metric"].dictionary_encode()
        rows = {name: row for row, name in enumerate(names.dictionary.to_pylist())}
        row, epoch = names.indices.to_numpy().astype(int), batch["epoch"].to_numpy()
        width, places = epoch.max() + 1, np.arange(len(batch))
        values = np.full(len(rows) * width, np.nan)
        values[row * width + epoch] = batch["value"].to_numpy(zero_copy_only=False)
        of_epoch, of_metric = np.zeros(width, int), np.zeros(len(rows), int)
        of_epoch[epoch], of_metric[row] = places, places
        steps, stages = (batch[name].to_numpy()[of_epoch[1:]] for name in ("step", "stage"))
        parts = batch.select(["value", "n", "chance", "ceiling"]).take(of_metric).to_pydict()
        examples = dict(zip(rows, map(Score, *parts.values()), strict=True))
        return cls(steps, stages, values.reshape(-1, width)[:, 1:], rows, examples)

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, metric: str) -> Floats:
        return self.values[self.rows[metric]] if metric in self.rows else np.full(len(self), np.nan)

    @cached_property
    def scored_stages(self) -> int:
        return sum(name.startswith("stage") and name.endswith("/acc") for name in self.rows)

    @property
    def last_stage(self) -> int:
        return int(self.scores.get(LAST_STAGE, Score(self.scored_stages)).value)

    def ceiling(self, metric: str) -> float:
        ceiling = self.scores[metric].ceiling if metric in self.scores else None
        return 1.0 if ceiling is None else ceiling

    def until(self, epochs: int) -> Self:
        steps, stages = self.steps[:epochs], self.stages[:epochs]
        return replace(self, steps=steps, stages=stages, values=self.values[:, :epochs])
