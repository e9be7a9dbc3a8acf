"""The runs behind one row of a table, and what they add up to."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from lyot_ray.analysis import gates, statistics
from lyot_ray.analysis.labels import flat_settings, setting_text
from lyot_ray.errors import unknown
from lyot_ray.records import FINISHED, Status
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.reading import read_files
from lyot_ray.store.schema import RunRow


@dataclass(frozen=True)
class Reading:
    """A run's accuracy on `tasks` graphs, and how often it named neither candidate."""

    accuracy: float
    tasks: int
    no_candidate: float


@dataclass(frozen=True)
class Group:
    label: str
    runs: Sequence[RunRow]
    readings: Mapping[str, Reading]
    traces: Mapping[str, gates.Trace]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The settings on which all of the group's runs agree."""
        one_each = {run.config_id: run for run in self.runs}.values()
        first, *others = (flat_settings(json.loads(run.config)) for run in one_each)
        return {k: v for k, v in first.items() if all(o.get(k, ...) == v for o in others)}

    @cached_property
    def by_seed(self) -> dict[int, float]:
        """Where configs are pooled, a seed is their mean, since they aren't independent."""
        values = defaultdict(list)
        for run in self.runs:
            if run.run_id in self.readings:
                values[run.seed].append(self.readings[run.run_id].accuracy)
        return {seed: fmean(each) for seed, each in sorted(values.items())}

    @cached_property
    def scored(self) -> list[Reading]:
        return [self.readings[run.run_id] for run in self.runs if run.run_id in self.readings]

    @property
    def accuracy(self) -> float | None:
        return fmean(self.by_seed.values()) if self.by_seed else None

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        """Across seeds, but never narrower than the number of graphs allows."""
        if self.accuracy is None:
            return None
        # Each seed draws its own graphs, but a file is the same for all.
        draws = 1 if self.settings.get("task") == "files" else len(self.by_seed)
        graphs = draws * min(reading.tasks for reading in self.scored)
        low, high = statistics.interval_across_tasks(self.accuracy, graphs)
        if len(self.by_seed) == 1:
            return low, high
        lower, higher = statistics.interval_across_seeds(list(self.by_seed.values()))
        return min(low, lower), max(high, higher)

    @property
    def endings(self) -> Counter[str]:
        return Counter(run.status for run in self.runs)

    @cached_property
    def median_steps(self) -> int | None:
        solved = [run.steps for run in self.runs if run.status == Status.SOLVED]
        unsolved = [run.steps for run in self.runs if run.status != Status.SOLVED]
        return statistics.median_steps(solved, unsolved)

    @cached_property
    def budgets(self) -> set[int]:
        """In steps. A solved run needed no more, so its budget counts only if all are solved."""
        trained = [run for run in self.runs if run.epochs]
        bound = [run for run in trained if run.status != Status.SOLVED] or trained
        return {run.max_epochs * run.steps // run.epochs for run in bound}

    def carried_to(self, step: int | None) -> list[RunRow]:
        """The runs that finished before `step`, and count there with their last value."""
        return [run for run in self.runs if run.run_id in self.readings and run.steps < (step or 0)]

    @cached_property
    def traced(self) -> list[tuple[RunRow, gates.Trace]]:
        return [(run, self.traces[run.run_id]) for run in self.runs if run.run_id in self.traces]

    @cached_property
    def held_epochs(self) -> float | None:
        return fmean(gates.held_epochs(*each) for each in self.traced) if self.traced else None

    @property
    def epochs_by_stage(self) -> list[float]:
        """A mean over the runs."""
        stages = [stage for _, trace in self.traced for stage in trace.stages]
        return [count / len(self.traced) for count in np.bincount(stages).tolist()]

    @property
    def has_idle_gate(self) -> bool:
        """Whether a gate let each run go on at every check, of which there was one or more."""
        was_checked = any(
            run.gate and trace.last_stage and len(trace.stages) > 1 for run, trace in self.traced
        )
        return was_checked and self.held_epochs == 0


def identical_seeds(groups: Sequence[Group]) -> dict[tuple[str, ...], list[int]]:
    """Labels of groups, with the seeds on which they trained identically."""
    owners = {}
    for group in groups:
        runs_a_seed = Counter(run.seed for run in group.runs)
        for run in group.runs:
            if runs_a_seed[run.seed] == 1 and run.run_id in group.readings:
                owners[run.run_id] = run, group.label
    seeds = defaultdict(list)
    for ids in gates.identical_runs((run for run, _ in owners.values()), groups[0].traces):
        seeds[tuple(sorted(owners[each][1] for each in ids))].append(owners[min(ids)][0].seed)
    return {labels: sorted(each) for labels, each in sorted(seeds.items())}


def final_readings(runs: Sequence[RunRow]) -> dict[str, Reading]:
    return {
        run.run_id: Reading(run.test_acc, run.test_n or 0, run.test_no_candidate or 0.0)
        for run in runs
        if run.test_acc is not None
    }


def readings_at(folder: SweepFolder, runs: Sequence[RunRow], step: int) -> dict[str, Reading]:
    """Validation at the last epoch by `step`. A run that finished sooner keeps its last."""
    import pyarrow.compute as pc

    counted = [run for run in runs if run.steps >= step or run.status in FINISHED]
    tables = read_files((folder.file("metrics", run.run_id) for run in counted), "metrics")
    wanted = pc.field("metric").isin(["eval/acc", "eval/no_candidate"]) & (pc.field("step") <= step)
    readings = {}
    for run, table in zip(counted, tables, strict=True):
        rows = table.filter(wanted).sort_by("step")
        if last := {row["metric"]: row for row in rows.slice(max(len(rows) - 2, 0)).to_pylist()}:
            accuracy, neither = last["eval/acc"], last["eval/no_candidate"]
            readings[run.run_id] = Reading(accuracy["value"], accuracy["n"], neither["value"])
    return readings


def group_runs(
    runs: Sequence[RunRow],
    readings: Mapping[str, Reading],
    traces: Mapping[str, gates.Trace],
    by: Sequence[str] = (),
) -> list[Group]:
    """A group per config, or per value of the config keys in `by`. The best comes first."""
    configs: dict[str, list[RunRow]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.seed):
        configs[run.config_id].append(run)
    members: dict[str, list[RunRow]] = defaultdict(list)
    for config_id, label in (_labels_by(configs, by) if by else _arm_labels(configs)).items():
        members[label] += configs[config_id]
    groups = [Group(label, each, readings, traces) for label, each in members.items()]
    return sorted(groups, key=lambda g: (g.accuracy is None, -(g.accuracy or 0), g.label))


def _arm_labels(configs: Mapping[str, Sequence[RunRow]]) -> dict[str, str]:
    """Configs that share an arm's name are told apart by their ids."""
    uses = Counter(runs[0].arm for runs in configs.values())
    digits = next(n for n in range(4, 64) if len({key[:n] for key in configs}) == len(configs))
    return {
        key: runs[0].arm + (f"#{key[:digits]}" if uses[runs[0].arm] > 1 else "")
        for key, runs in configs.items()
    }


def _labels_by(configs: Mapping[str, Sequence[RunRow]], keys: Sequence[str]) -> dict[str, str]:
    settings = {key: flat_settings(json.loads(runs[0].config)) for key, runs in configs.items()}
    known = {key for each in settings.values() for key in each} - {"seed"}
    for key in keys:
        if key not in known:
            raise unknown("config key", key, known)

    def text(value: Any) -> str:  # in full, since values that print alike would be pooled
        return repr(value) if isinstance(value, float) else setting_text(value)

    return {
        config_id: ", ".join(text(each.get(key)) for key in keys)
        for config_id, each in settings.items()
    }
