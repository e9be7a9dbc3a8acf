"""The model card's per-stage table, across seeds: each stage at its own number of thoughts."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lyot_ray.analysis import notes, statistics
from lyot_ray.analysis.compare import SweepComparison
from lyot_ray.analysis.groups import Group
from lyot_ray.analysis.tables import Table
from lyot_ray.records import Score
from lyot_ray.store.reading import read_files
from lyot_ray.store.schema import RunRow

METRICS = {"acc": "exact match", "set_acc": "valid frontier", "coverage": "coverage"}
ANSWER = "answer"

Record = dict[str, Any]
Scores = Mapping[tuple[str, str], Score]
"""A run's scores by stage and metric."""


@dataclass(frozen=True)
class StageScores:
    comparison: SweepComparison

    def records(self) -> list[Record]:
        return [record for group in self.comparison.groups for record in self._records(group)]

    def tables(self) -> dict[str, Table]:
        """A table for each row of the comparison that has a score."""
        scored = [group for group in self.comparison.groups if group.scored]
        return {group.label: self._table(group, explained=group is scored[-1]) for group in scored}

    @cached_property
    def _stored(self) -> dict[RunRow, dict[str, Score]]:
        """Each scored run's last epoch, or its last by the step that was asked for."""
        comparison = self.comparison
        files = {
            run: group.folder_of(run).file("metrics", run.run_id)
            for group in comparison.groups
            for run in group.counted
        }
        tables, step = read_files(files.values(), "metrics"), comparison.question.at_step
        return {run: _last_epoch(table, step) for run, table in zip(files, tables, strict=True)}

    @cached_property
    def split(self) -> str:
        """The split that the scores are on, test or validation. A table never mixes the two."""
        lacks_test = any(
            "stage0/acc" in scores and "test/stage0/acc" not in scores
            for scores in self._stored.values()
        )
        return "validation" if lacks_test or self.comparison.question.at_step else "test"

    def _records(self, group: Group) -> Iterator[Record]:
        cells: dict[tuple[str, str], list[tuple[int, Score]]] = defaultdict(list)
        for run in group.runs:
            for key, score in _by_stage(self._stored.get(run, {}), self.split).items():
                cells[key].append((run.seed, score))
        for (stage, metric), scores in sorted(cells.items(), key=lambda item: _order(*item[0])):
            shares = list(statistics.mean_by_seed((seed, s.value) for seed, s in scores).values())
            questions, is_shared = min(score.n or 1 for _, score in scores), group.shares_questions
            interval = statistics.interval_of_mean(shares, questions, is_shared=is_shared)
            low, high = interval or (None, None)
            yield {
                "sweep": group.sweeps,
                "profile": self.comparison.profile,
                "arm": group.place.arm or group.label,
                "label": group.label,
                "split": self.split,
                "stage": stage,
                "metric": metric,
                "value": fmean(shares),
                "low": low,
                "high": high,
                "chance": fmean(score.chance or 0 for _, score in scores),
                "ceiling": fmean(score.ceiling or 0 for _, score in scores),
                "seeds": len(shares),
            }

    def _table(self, group: Group, explained: bool) -> Table:
        cells = {(record["stage"], record["metric"]): record for record in self._records(group)}
        rows = [
            [stage, *(text for metric in METRICS for text in _texts(cells.get((stage, metric))))]
            for stage in dict.fromkeys(stage for stage, _ in cells)
        ]
        columns = ["stage", *(c for name in METRICS.values() for c in (name, "range"))]
        step = self.comparison.question.at_step
        subject = f"{group.label} on {self.split}" + (f" at step {step:,}" if step else "")
        remarks = [f"{len(group.by_seed)} seed(s).", *notes.on_early_stops([group])]
        remarks += [*notes.on_unscored_runs([group]), *(self._key() if explained else ())]
        return Table(columns, rows, self.comparison.title(subject), remarks)

    def _key(self) -> Iterator[str]:
        yield "range: from chance to the ceiling. ±: the wider side of a 95% interval."
        yield from notes.on_few_seeds(len(group.by_seed) for group in self.comparison.groups)
        yield (
            "exact match: the top token is the drawn label. valid frontier: it is in the ring. "
            "coverage: the model holds the whole ring."
        )
        if self.split == "validation" and not self.comparison.question.at_step:
            yield "These are not test scores: some runs have their stages' on validation only."


def _last_epoch(metrics: pa.Table, step: int | None) -> dict[str, Score]:
    rows = metrics if step is None else metrics.filter(pc.field("step") <= step)
    last = rows.filter(pc.field("epoch") == pc.max(rows["epoch"])).to_pylist()
    return {r["metric"]: Score(r["value"], r["n"], r["chance"], r["ceiling"]) for r in last}


def _by_stage(scores: Mapping[str, Score], split: str) -> Scores:
    prefix, answer = ("test/", "test/acc") if split == "test" else ("", "eval/acc")
    found = {(ANSWER, "acc"): scores[answer]} if answer in scores else {}
    for name, score in scores.items():
        if match := re.fullmatch(rf"{prefix}stage(\d+)/(\w+)", name):
            found[match[1], match[2]] = score
    return found


def _order(stage: str, metric: str) -> tuple[float, int]:
    return math.inf if stage == ANSWER else int(stage), list(METRICS).index(metric)


def _texts(record: Record | None) -> Sequence[str | None]:
    if record is None:
        return None, None
    bounds = "-".join(f"{round(record[name], 3):g}" for name in ("chance", "ceiling"))
    if record["low"] is None:
        return f"{record['value']:.3f}", bounds
    reach = max(record["high"] - record["value"], record["value"] - record["low"])
    return f"{record['value']:.3f}±{math.ceil(round(1000 * reach, 6)) / 1000:.3f}", bounds
