"""Answers a question about one or more sweeps, with a comparison for each profile in them."""

from collections.abc import Sequence
from contextlib import suppress

from lyot_ray.analysis.compare import SweepComparison
from lyot_ray.analysis.groups import (
    Group,
    chosen_groups,
    final_readings,
    find_group,
    group_runs,
    in_table_order,
    named_groups,
    pooled,
    readings_at,
    side_by_side,
)
from lyot_ray.analysis.questions import MEASURES, Question, load_comparisons
from lyot_ray.analysis.traces import read_traces
from lyot_ray.analysis.verdicts import Verdict, judge
from lyot_ray.errors import InputError, unknown
from lyot_ray.records import QUEUED
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.identity import without_superseded
from lyot_ray.store.queue import planned_runs
from lyot_ray.store.reading import DamagedFileError, read_whole_file, stray_copies, table_files
from lyot_ray.store.schema import RunRow


def compare_sweeps(folders: Sequence[SweepFolder], question: Question) -> list[SweepComparison]:
    """Each sweep's own comparisons, or joint ones if the question chooses among their arms."""
    if len(folders) == 1 or question.versus or question.arms:
        return compare_together(folders, question)
    found = []
    for folder in folders:
        with suppress(DamagedFileError):  # it has been named, and the other sweeps can be read
            found += compare_together([folder], question)
    return found


def compare_together(folders: Sequence[SweepFolder], question: Question) -> list[SweepComparison]:
    """One comparison for each profile, since no table mixes two."""
    planned = {folder: planned_runs(folder) for folder in folders}
    every = [g for folder in folders for g in _groups(folder, planned[folder], question.at_step)]
    if not every:
        for file in table_files(folders[0], "runs"):
            read_whole_file(file, "runs")  # raises, as it must be damaged
        raise InputError(f"the sweep {folders[0].name!r} has no runs yet")
    chosen = chosen_groups(every, question.arms) if question.arms else every
    by_profile = {
        profile: in_table_order(side_by_side([g for g in chosen if g.runs[0].profile == profile]))
        for profile in sorted({group.runs[0].profile for group in chosen})
    }
    found = []
    for profile, shown in by_profile.items():
        own = [folder for folder in folders if any(g.place.sweep == folder.name for g in shown)]
        shown = pooled(shown, question.by) if question.by else shown
        verdicts = _verdicts(
            own, [g for g in every if g.runs[0].profile == profile], shown, question
        )
        copies = [file for folder in own for file in stray_copies(folder)]
        superseded = [run for folder in own for run in _superseded(planned[folder], shown)]
        found.append(SweepComparison(own, profile, question, shown, verdicts, copies, superseded))
    if question.versus and not any(each.verdicts for each in found):
        names = [name for each in question.versus for name in (each.a, each.b)]
        chosen_groups([group for each in found for group in each.groups], names)  # if unknown
        raise InputError("those arms have different profiles, which no verdict compares")
    return found


def sweep_groups(folder: SweepFolder, step: int | None) -> list[Group]:
    return _groups(folder, planned_runs(folder), step)


def _groups(folder: SweepFolder, planned: Sequence[RunRow], step: int | None) -> list[Group]:
    runs = without_superseded(planned)
    traces = read_traces(folder, [run for run in runs if run.status != QUEUED], step)
    readings = final_readings(runs) if step is None else readings_at(runs, traces, step)
    by_profile = ([r for r in runs if r.profile == p] for p in {run.profile for run in runs})
    return [g for own in by_profile for g in group_runs(own, readings, traces, folder.results)]


def _superseded(planned: Sequence[RunRow], shown: Sequence[Group]) -> list[RunRow]:
    """The trained runs of the shown arms that `without_superseded` leaves out of one sweep."""
    children = {group.runs[0].arm for group in shown if group.settings.get("init.arm")}
    if not children:
        return []
    kept = {run.run_id for run in without_superseded(planned)}
    return [r for r in planned if r.run_id not in kept and r.epochs and r.arm in children]


def _verdicts(
    folders: Sequence[SweepFolder], every: Sequence[Group], shown: Sequence[Group], asked: Question
) -> list[Verdict]:
    if asked.versus:
        names = [name for each in asked.versus for name in (each.a, each.b)]
        if not all(named_groups(shown, name) for name in names):
            return []
        for name in names:  # a mistake in a flag is refused, unlike one in a plan
            known = [*MEASURES, *find_group(shown, name).benchmarks]
            if (measure := asked.versus[0].on) not in known:
                raise unknown("measure", measure, known)
        return judge(shown, asked.versus, asked.at_step)
    if asked.by:
        return []
    # The correction counts all of a sweep's planned comparisons, whichever rows are shown.
    return [
        verdict
        for folder in folders
        for verdict in judge(_of(folder, every), load_comparisons(folder), asked.at_step)
        if not asked.arms
        or all(named_groups(_of(folder, shown), n) for n in (verdict.a, verdict.b))
    ]


def _of(folder: SweepFolder, groups: Sequence[Group]) -> list[Group]:
    return [group for group in groups if group.place.sweep == folder.name]
