"""The runs behind one row of a table, and what they add up to."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lyot_ray.analysis import statistics
from lyot_ray.analysis.grids import Label, config_labels, pooled_labels
from lyot_ray.analysis.sameness import identical_runs
from lyot_ray.analysis.traces import Reading, Trace, held_epochs
from lyot_ray.errors import InputError, unknown
from lyot_ray.model.config import has_tokenizer
from lyot_ray.records import FINISHED, EpochRecord, Status, Trend
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.identity import flat_settings, run_key
from lyot_ray.store.location import Location
from lyot_ray.store.reading import read_file, read_history
from lyot_ray.store.schema import RunRow
from lyot_ray.tasks.families import Family
from lyot_ray.tasks.task import Task


@dataclass(frozen=True)
class Group:
    place: Label
    runs: Sequence[RunRow]
    readings: Mapping[str, Reading]
    traces: Mapping[str, Trace]
    results: Location
    benchmark: str | None = None
    """The benchmark that the readings are of, if they aren't of a split."""

    @cached_property
    def benchmarks(self) -> list[str]:
        """The names of the benchmarks that any of the runs has, or is to be scored on."""
        planned = (json.loads(run.config)["task"].get("benchmarks") or {} for run in self.runs)
        scored = (run.benchmark_scores for run in self.runs)
        return list(dict.fromkeys(name for names in (*planned, *scored) for name in names))

    def on(self, benchmark: str | None) -> "Group":
        """The same runs, read on that benchmark. They have no score if its file differed."""
        if benchmark is None:
            return self
        scores = [(run, run.benchmark_scores.get(benchmark)) for run in self.runs]
        if len({score["questions"] for _, score in scores if score}) > 1:
            scores = []
        readings = {
            run.run_id: Reading(score["acc"], score["n"], 0.0)
            for run, score in scores
            if score and run.status in FINISHED
        }
        return replace(self, readings=readings, benchmark=benchmark)

    def predictions(self, run: RunRow) -> pa.Table:
        """A run's stored answers to the test split, or to the group's benchmark."""
        table = read_file(self.folder_of(run).file("predictions", run.run_id), "predictions")
        return table.filter(pc.equal(table["benchmark"].fill_null(""), self.benchmark or ""))

    @property
    def is_on_text(self) -> bool:
        """Whether its model writes free text."""
        return has_tokenizer(json.loads(self.runs[0].config)["model"])

    def folder_of(self, run: RunRow) -> SweepFolder:
        return SweepFolder(self.results, run.sweep)

    @property
    def sweeps(self) -> str:
        """The names of the runs' sweeps. Only a row that pools configs can have several."""
        return ", ".join(dict.fromkeys(run.sweep for run in self.runs))

    @cached_property
    def histories(self) -> list[tuple[RunRow, list[EpochRecord]]]:
        """The histories of the counted runs that have one."""
        return self.all_histories if self.counted else []

    @cached_property
    def all_histories(self) -> list[tuple[RunRow, list[EpochRecord]]]:
        """The begun runs' histories, even where some are unfinished and the row has no mean."""
        read = ((run, read_history(self.folder_of(run), run.run_id)) for run in self.begun)
        return [(run, history) for run, history in read if history]

    @cached_property
    def label(self) -> str:
        return str(self.place)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The settings on which all of the group's runs agree."""
        one_each = {run.config_id: run for run in self.runs}.values()
        first, *others = (flat_settings(json.loads(run.config)) for run in one_each)
        return {k: v for k, v in first.items() if all(o.get(k, ...) == v for o in others)}

    @cached_property
    def by_seed(self) -> dict[int, float]:
        return self.each_seed if self.counted else {}

    @cached_property
    def scored(self) -> list[Reading]:
        return [self.readings[run.run_id] for run in self.counted]

    @property
    def accuracy(self) -> float | None:
        return fmean(self.by_seed.values()) if self.by_seed else None

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        if not self.scored:
            return None
        shares, questions = [*self.by_seed.values()], min(each.tasks for each in self.scored)
        return statistics.interval_of_mean(shares, questions, is_shared=self.shares_questions)

    @property
    def shares_questions(self) -> bool:
        """Whether all seeds answer the same questions.

        Each seed draws its own, unless they come from a file or the task has no others.
        """
        drawn = self.settings.get("data.test_graphs", 0)
        has_files = "train" in json.loads(self.runs[0].config)["task"]
        return has_files or any(0 < (run.test_n or 0) < drawn for run in self.runs)

    @cached_property
    def questions(self) -> set[int]:
        """The numbers of questions that the group's runs were scored on."""
        return {self.readings[run.run_id].tasks for run in self.runs if run.run_id in self.readings}

    @cached_property
    def chances(self) -> set[float]:
        """What the best guess scores on the questions, by each config's first scored run."""
        by_config: dict[str, float] = {}
        for run in self.runs:
            if (trace := self.traces.get(run.run_id)) and trace.chance:
                by_config.setdefault(run.config_id, trace.chance)
        if not by_config and issubclass(
            Task.choices.get(self.settings.get("task", ""), Task), Family
        ):
            return {0.5}
        return set(by_config.values())

    @property
    def chance(self) -> float | None:
        return fmean(self.chances) if self.chances else None

    @property
    def endings(self) -> Counter[str]:
        return Counter(run.status for run in self.runs)

    @cached_property
    def begun(self) -> list[RunRow]:
        return [r for r in self.runs if r.epochs or r.status in (*FINISHED, Status.FAILED)]

    @cached_property
    def finished(self) -> list[RunRow]:
        """The runs in a count: none while any is unfinished, since the winners finish first."""
        return self.begun if all(run.status in FINISHED for run in self.begun) else []

    @cached_property
    def counted(self) -> list[RunRow]:
        """The runs in a mean: the finished, or at equal steps the begun, once all are there."""
        return self.begun if all(run.run_id in self.readings for run in self.begun) else []

    @cached_property
    def each_seed(self) -> dict[int, float]:
        """The scores that there are, even where they make no mean."""
        runs = (run for run in self.runs if run.run_id in self.readings)
        return statistics.mean_by_seed((r.seed, self.readings[r.run_id].accuracy) for r in runs)

    @property
    def can_be_solved(self) -> bool:
        return self.settings.get("solved_at", 1) is not None

    @property
    def solved_text(self) -> str:
        return f"{self.endings[Status.SOLVED]}/{len(self.finished)}"

    def ended_while(self, *trends: Trend) -> list[RunRow]:
        """The finished and paused runs that ended with one of `trends`."""
        ended = (r for r in self.runs if r.status in (*FINISHED, Status.PAUSED))
        return [
            r for r in ended if r.run_id in self.traces and self.traces[r.run_id].trend in trends
        ]

    @cached_property
    def rising(self) -> list[RunRow]:
        return self.ended_while(Trend.CLIMBING, Trend.TOO_SOON)

    @cached_property
    def median_steps(self) -> int | None:
        solved = [run.steps for run in self.finished if run.status == Status.SOLVED]
        unsolved = [run.budget for run in self.finished if run.status != Status.SOLVED]
        return statistics.median_steps(solved, unsolved)

    @property
    def flops(self) -> float | None:
        """A finished run's arithmetic, as a mean, if all of them record it."""
        counts = [run.flops or 0 for run in self.finished if run.steps]
        return fmean(counts) if counts and all(counts) else None

    @cached_property
    def budgets(self) -> set[int]:
        """The runs' budgets in steps.

        A solved run needed no more, so its budget counts only if all are solved.
        """
        trained = [run for run in self.finished if run.epochs]
        bound = [run for run in trained if run.status != Status.SOLVED] or trained
        return {run.budget for run in bound}

    def steps_by_seed(self, horizon: int) -> dict[int, float]:
        """Steps to solve, where a run that hadn't by the horizon counts as taking that long."""
        return statistics.mean_by_seed(
            (run.seed, min(run.steps, horizon) if run.status == Status.SOLVED else horizon)
            for run in self.finished
        )

    def carried_to(self, step: int | None) -> list[RunRow]:
        """The runs that finished before `step`, and count there with their last value."""
        return [run for run in self.counted if run.steps < (step or 0)]

    @cached_property
    def traced(self) -> list[tuple[RunRow, Trace]]:
        return [(run, self.traces[run.run_id]) for run in self.counted if run.run_id in self.traces]

    @property
    def has_stages(self) -> bool:
        return any(trace.last_stage for _, trace in self.traced)

    @cached_property
    def held_epochs(self) -> float | None:
        return fmean(held_epochs(*each) for each in self.traced) if self.traced else None

    @property
    def epochs_by_stage(self) -> list[float]:
        """The epochs spent at each stage, as a mean over the runs."""
        stages = np.concatenate([trace.stages for _, trace in self.traced])
        return [count / len(self.traced) for count in np.bincount(stages).tolist()]

    @property
    def has_idle_gate(self) -> bool:
        """Whether a gate let each run go on at every check, of which there was one or more."""
        was_checked = any(
            run.gate and trace.last_stage and len(trace.stages) > 1 for run, trace in self.traced
        )
        return was_checked and self.held_epochs == 0


def benchmarks_of(groups: Sequence[Group]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group.benchmarks))


def identical_seeds(groups: Sequence[Group]) -> dict[tuple[str, ...], list[int]]:
    """Labels of groups, with the seeds on which they trained identically."""
    labels, traced = [], []
    for group in groups:
        runs_a_seed = Counter(run.seed for run in group.runs)
        traced += (own := [each for each in group.traced if runs_a_seed[each[0].seed] == 1])
        labels += [group.label] * len(own)
    seeds = defaultdict(list)
    for places in identical_runs([trace.trails for _, trace in traced]):
        seeds[tuple(sorted(labels[place] for place in places))].append(traced[min(places)][0].seed)
    return {labels: sorted(each) for labels, each in sorted(seeds.items())}


def final_readings(runs: Sequence[RunRow]) -> dict[str, Reading]:
    return {
        run.run_id: Reading(run.test_acc, run.test_n or 0, run.test_no_candidate or 0.0)
        for run in runs
        if run.status in FINISHED and run.test_acc is not None
    }


def readings_at(
    runs: Sequence[RunRow], traces: Mapping[str, Trace], step: int
) -> dict[str, Reading]:
    """Validation at the last epoch by `step`. A run that finished sooner keeps its last."""
    counted = (run.run_id for run in runs if run.steps >= step or run.status in FINISHED)
    return {run_id: traces[run_id].validation for run_id in counted if run_id in traces}


def group_runs(
    runs: Sequence[RunRow],
    readings: Mapping[str, Reading],
    traces: Mapping[str, Trace],
    results: Location,
    by: Sequence[str] = (),
) -> list[Group]:
    """A group per config, or per value of the config keys in `by`."""
    labels = pooled_labels(runs, by) if by else config_labels(runs)
    members: dict[str, list[RunRow]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.seed):
        members[str(labels[run.config_id])].append(run)
    return in_table_order(
        [
            Group(labels[own[0].config_id], own, readings, traces, results)
            for own in members.values()
        ]
    )


def side_by_side(groups: Sequence[Group]) -> list[Group]:
    """The groups of any sweeps, labelled so that no two read alike."""
    arms = Counter(arm for arm, _ in {(group.place.arm, group.place.sweep) for group in groups})
    places = (replace(group.place, shows_sweep=arms[group.place.arm] > 1) for group in groups)
    return [
        replace(g, place=p) if p.shows_sweep else g for g, p in zip(groups, places, strict=True)
    ]


def pooled(groups: Sequence[Group], by: Sequence[str]) -> list[Group]:
    """The groups' runs, regrouped by the config keys in `by`.

    A run that several sweeps have counts once, as it stands where it has come furthest.
    """
    runs = ((run, group) for group in groups for run in group.runs)
    ranked = sorted(runs, key=lambda each: (each[0].run_id in each[1].readings, each[0].steps))
    furthest = {run_key(run): (run, group) for run, group in ranked}
    owners = {run.run_id: (run, group) for run, group in furthest.values()}
    readings = {key: g.readings[key] for key, (_, g) in owners.items() if key in g.readings}
    traces = {key: g.traces[key] for key, (_, g) in owners.items() if key in g.traces}
    return group_runs([run for run, _ in owners.values()], readings, traces, groups[0].results, by)


def in_table_order(groups: Sequence[Group]) -> list[Group]:
    """The best arm comes first, and a grid's rows stand together, in the order of their values."""
    ranks: dict[tuple[str, str | None], int] = {}
    for group in best_first(groups):
        ranks.setdefault((group.place.sweep, group.place.arm), len(ranks))
    return sorted(groups, key=lambda g: (ranks[g.place.sweep, g.place.arm], g.place.order, g.label))


def best_first(groups: Sequence[Group]) -> list[Group]:
    return sorted(groups, key=lambda g: (g.accuracy is None, -(g.accuracy or 0), g.label))


def named_groups(groups: Sequence[Group], name: str) -> list[Group]:
    """The group with that label, or else all that answer to the name."""
    return [g for g in groups if g.label == name] or [g for g in groups if g.place.answers_to(name)]


def chosen_groups(groups: Sequence[Group], names: Sequence[str]) -> list[Group]:
    """The groups that any of the names means, in their own order."""
    chosen: set[int] = set()  # not by label, which two sweeps may share
    for name in names:
        if not (found := named_groups(groups, name)):
            raise unknown("arm", name, {t for g in groups for t in (g.label, g.place.arm) if t})
        chosen.update(map(id, found))
    return [group for group in groups if id(group) in chosen]


def find_group(groups: Sequence[Group], name: str) -> Group:
    first, *others = found = chosen_groups(groups, [name])
    if others:
        labels = ", ".join(repr(group.label) for group in found)
        raise InputError(f"{name!r} has several configs; name one of: {labels}")
    return first
