"""What `lyot eval` has stored for a sweep's runs, across seeds."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from lyot_ray.analysis import notes, statistics
from lyot_ray.analysis.compare import SweepComparison
from lyot_ray.analysis.groups import Group
from lyot_ray.analysis.tables import Table, interval_text, share_text
from lyot_ray.store.reading import read_files, table_files

HASH = re.compile("#[0-9a-f]{6}$")


@dataclass(frozen=True)
class Evaluation:
    """One row of the comparison, on one set of graphs. `depth` is None for all of them."""

    group: Group
    tasks: str
    thoughts: int | None
    halt: float | None
    depth: int | None
    by_seed: dict[int, float]
    interval: tuple[float, float] | None
    is_untrained: bool
    """Whether the graphs have node ids or positions that some run never trained on."""
    shortcut: tuple[str, float] | None
    thoughts_used: dict[int, float]
    """The thoughts used, by seed. It is empty where none is recorded, as for a text model."""
    is_depth_trained: bool
    chance: float
    questions: int
    way: str = ""
    """Any other inference and any sampling that it was asked with."""
    pass_at_k: float | None = None
    vote: float | None = None
    passes: float | None = None

    @property
    def budget(self) -> str:
        """The thoughts and halting that were asked for, or "" for the model's usual thoughts."""
        thoughts = "" if self.thoughts is None else f"{self.thoughts} thoughts"
        halting = f"halting at {self.halt:g}" if self.halt else ""
        return ", ".join(filter(None, [thoughts, halting, self.way]))

    @property
    def tasks_and_way(self) -> str:
        return ", ".join(filter(None, [self.tasks, self.way]))

    @property
    def subject(self) -> str:
        return ", ".join(filter(None, [self.tasks, self.budget]))

    @property
    def accuracy(self) -> float:
        return fmean(self.by_seed.values())


def read_evaluations(comparison: SweepComparison) -> list[Evaluation]:
    """The evaluations of finished runs' tested weights.

    A single depth says nothing more, so it is left out. So is depth on text, where it only counts
    the steps that a file happens to have.
    """
    owners = {(r.sweep, r.run_id): (r, group) for group in comparison.groups for r in group.counted}
    cells = defaultdict(list)
    files = {f: each.name for each in comparison.folders for f in table_files(each, "evaluations")}
    for sweep, table in zip(files.values(), read_files(files, "evaluations"), strict=True):
        rows = table.to_pylist()
        if len(rows) <= 2:
            rows = [row for row in rows if row["depth"] is None]
        for row in rows:
            run, group = owners.get((sweep, row["run_id"]), (None, None))
            if not run or not group or (row["depth"] is not None and group.is_on_text):
                continue
            if run.default_epoch == row["epoch"]:
                order = (
                    row["tasks"],
                    _way(row),
                    row["halt"] or 0,
                    row["thoughts"] is not None,
                    row["thoughts"],
                )
                cells[(*order, row["depth"] or 0, group.label)].append((run, group, row))
    ranks = {group.label: rank for rank, group in enumerate(comparison.groups)}
    found = [_across_seeds(cells[k]) for k in sorted(cells, key=lambda k: (k[:-1], ranks[k[-1]]))]
    # A file's hash is shown only where two files have one name.
    names = Counter(HASH.sub("", tasks) for tasks in {each.tasks for each in found})
    plain = ((each, HASH.sub("", each.tasks)) for each in found)
    return [replace(each, tasks=name) if names[name] == 1 else each for each, name in plain]


def _way(row: dict[str, Any]) -> str:
    sampling = (
        row["samples"] and f"{row['samples']} sample(s) at temperature {row['temperature']:g}"
    )
    return ", ".join(filter(None, [row["inference"], sampling]))


def _mean_of(cell: Sequence[tuple[Any, Group, dict[str, Any]]], column: str) -> float | None:
    values = [(run.seed, row[column]) for run, _, row in cell]
    if any(value is None for _, value in values):
        return None
    return fmean(statistics.mean_by_seed(values).values())


def _across_seeds(cell: Sequence[tuple[Any, Group, dict[str, Any]]]) -> Evaluation:
    _, group, first = cell[0]
    by_seed = statistics.mean_by_seed((run.seed, row["acc"]) for run, _, row in cell)
    questions = min(row["n"] for _, _, row in cell)
    interval = statistics.interval_of_mean(
        [*by_seed.values()], questions, is_shared=not first["drawn"]
    )
    untrained = any(row["untrained_ids"] or row["untrained_positions"] for _, _, row in cell)
    subject = first["tasks"], first["thoughts"], first["halt"], first["depth"]
    shortcut = (first["shortcut"], first["shortcut_acc"]) if first["shortcut"] else None
    counts = ((run.seed, row["thoughts_used"]) for run, _, row in cell)
    used = statistics.mean_by_seed(each for each in counts if each[1] is not None)
    is_trained = any(row["depth_trained"] for _, _, row in cell)
    return Evaluation(
        group,
        *subject,
        by_seed,
        interval,
        untrained,
        shortcut,
        used,
        is_trained,
        first["chance"],
        questions,
        _way(first),
        *(_mean_of(cell, column) for column in ("pass_at_k", "vote", "passes")),
    )


def evaluation_table(comparison: SweepComparison, evaluations: Sequence[Evaluation]) -> Table:
    has_depths = any(each.depth for each in evaluations)
    lines = [
        {
            "tasks": each.subject,
            "depth": (each.depth or "all") if has_depths else None,
            comparison.row_name: each.group.label,
            "seeds": f"{len(each.by_seed)}/{len(each.group.by_seed)}",
            "acc": share_text(each.accuracy),
            "95% interval": each.interval and interval_text(*each.interval),
            "pass@k": share_text(each.pass_at_k),
            "vote": share_text(each.vote),
            "thoughts": f"{fmean(each.thoughts_used.values()):.3g}" if each.thoughts_used else "",
            "passes": f"{each.passes:.1f}" if each.passes and each.group.is_on_text else "",
            "questions": f"{each.questions:,}",
        }
        for each in evaluations
    ]
    table = Table.of(lines, comparison.title("Evaluations"), list(warnings_on(evaluations)))
    return table.without_empty_columns()


def warnings_on(evaluations: Sequence[Evaluation]) -> Iterator[str]:
    if untrained := {each.subject: None for each in evaluations if each.is_untrained}:
        yield (
            "A low score says little about reasoning where training never reached some of the "
            f"node ids or positions: {'; '.join(untrained)}."
        )
    for tasks, (rule, score) in {e.tasks: e.shortcut for e in evaluations if e.shortcut}.items():
        yield f"On {tasks}, the best shortcut, {rule}, scores {score:.3f}."
    yield from notes.on_few_seeds(len(each.by_seed) for each in evaluations)
