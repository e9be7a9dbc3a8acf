"""Better, worse or unresolved: tests across seeds, corrected for their number."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from lyot_ray.analysis import statistics
from lyot_ray.analysis.groups import Group, find_group, identical_seeds, named_groups
from lyot_ray.analysis.labels import seeds_text
from lyot_ray.analysis.notes import left_out
from lyot_ray.analysis.questions import Comparison
from lyot_ray.records import QUEUED, STOPPED
from lyot_ray.store.identity import is_identity

TESTED_NOTHING = "tested nothing"

BySeed = dict[int, float]


@dataclass(frozen=True)
class Verdict:
    """`difference` is a's mean less b's. `p` is after Holm's correction."""

    a: str
    b: str
    on: str
    test: str
    seeds: tuple[int, int]
    difference: float | None
    p: float | None
    verdict: str
    warnings: Sequence[str]


def judge(groups: Sequence[Group], comparisons: Sequence[Comparison]) -> list[Verdict]:
    """One for each comparison. One that can't be made says why, and still counts in Holm's."""
    raw = [_uncorrected(groups, comparison, len(comparisons)) for comparison in comparisons]
    verdicts = []
    for verdict, p in zip(raw, statistics.holm([v.p or 1.0 for v in raw]), strict=True):
        if verdict.difference and p <= statistics.ALPHA and verdict.verdict != TESTED_NOTHING:
            is_better = (verdict.difference < 0) == (verdict.on == "steps")
            verdict = replace(verdict, verdict="better" if is_better else "worse")
        verdicts.append(verdict if verdict.p is None else replace(verdict, p=p))
    return verdicts


def _uncorrected(groups: Sequence[Group], c: Comparison, family: int) -> Verdict:
    """With its own p, and the verdict that stands unless the corrected p is small."""
    if obstacle := _obstacle(groups, c.a) or _obstacle(groups, c.b):
        why = f"{c.a} against {c.b} wasn't judged, as {obstacle}."
        return Verdict(c.a, c.b, c.on, c.test, (0, 0), None, None, "not judged", [why])
    a, b, paired = find_group(groups, c.a), find_group(groups, c.b), c.test == "paired"
    by_seed = _values(a, b, c)
    shared = sorted(by_seed[0].keys() & by_seed[1].keys())
    ours, theirs = ([each[seed] for seed in shared] for each in by_seed)
    identical = identical_seeds([a, b]).get(tuple(sorted([a.label, b.label])), [])
    seeds, word = (len(ours), len(theirs)), "unresolved"
    telling = (count - len(identical) for count in seeds)
    if identical and set(identical) >= set(shared):
        word = TESTED_NOTHING
    elif family * statistics.smallest_p(*telling, paired=paired) > statistics.ALPHA:
        word = "too few seeds"
    difference = fmean(ours) - fmean(theirs) if ours and theirs else None
    p = statistics.permutation_p(ours, theirs, paired=paired)
    warnings = [*_left_out(a, b, by_seed), *_doubts(a, b, identical)]
    return Verdict(a.label, b.label, c.on, c.test, seeds, difference, p, word, warnings)


def _obstacle(groups: Sequence[Group], name: str) -> str | None:
    labels = [group.label for group in named_groups(groups, name)]
    if len(labels) > 1:
        return f"{name} has several configs: choose among {', '.join(labels)} with --versus"
    return None if labels else f"{name} has no runs"


def _values(a: Group, b: Group, comparison: Comparison) -> tuple[BySeed, BySeed]:
    if comparison.on == "steps":
        horizon = min(a.budgets | b.budgets, default=0)
        return a.steps_by_seed(horizon), b.steps_by_seed(horizon)
    return a.by_seed, b.by_seed


def _left_out(a: Group, b: Group, by_seed: tuple[BySeed, BySeed]) -> Iterator[str]:
    """The seeds that one arm lacks, which count for neither."""
    seeds = {run.seed for run in (*a.runs, *b.runs)}
    for group, values in zip((a, b), by_seed, strict=True):
        absent = seeds - {run.seed for run in group.runs}
        runs = [
            run for run in group.runs if run.seed not in values or run.run_id not in group.readings
        ]
        runs += [replace(group.runs[0], seed=seed, status=QUEUED) for seed in absent]
        if runs:
            yield f"Left out of {group.label}: {left_out(runs)}."
    if by_seed[0].keys() != by_seed[1].keys():
        both = by_seed[0].keys() & by_seed[1].keys()
        used = seeds_text(both) if both else "none"
        yield f"{a.label} against {b.label} uses the seeds that both have finished: {used}."


def _doubts(a: Group, b: Group, identical: Sequence[int]) -> list[str]:
    # An option that only one side's variant has comes with the choice of that variant.
    shared = [key for key in a.settings if key in b.settings and is_identity(key)]
    differing = [key for key in shared if a.settings[key] != b.settings[key]]
    pair, doubts = f"{a.label} and {b.label}", []
    if identical:
        doubts.append(
            f"{pair} trained identically on {seeds_text(identical)}, "
            "where the comparison tested nothing."
        )
    if len(differing) > 1:
        doubts.append(f"{pair} differ in {len(differing)} settings: {', '.join(differing)}.")
    if len(budgets := a.budgets | b.budgets) > 1:
        doubts.append(f"{pair} differ in budget: {min(budgets):,} to {max(budgets):,} steps.")
    if any(run.status in STOPPED for run in (*a.runs, *b.runs)):
        doubts.append(
            f"{pair} have runs that were stopped early, and count with their last value; "
            "`lyot tune --no-early-stop` continues them."
        )
    return doubts
