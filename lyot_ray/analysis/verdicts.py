"""Better, worse or unresolved: tests across seeds, corrected for their number."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from lyot_ray.analysis import statistics
from lyot_ray.analysis.groups import Group, identical_seeds
from lyot_ray.analysis.labels import is_identity, seeds_text
from lyot_ray.analysis.questions import Comparison
from lyot_ray.records import InputError, Status, unknown

FINISHED = (Status.SOLVED, Status.EXHAUSTED, Status.STALLED, Status.PRUNED)


@dataclass(frozen=True)
class Verdict:
    """`difference` is a's mean less b's. `p` is after Holm's correction."""

    a: str
    b: str
    on: str
    test: str
    seeds: tuple[int, int]
    difference: float | None
    p: float
    verdict: str
    warnings: Sequence[str]


def find_group(groups: Sequence[Group], name: str) -> Group:
    found = [group for group in groups if name in (group.label, group.label.rpartition("#")[0])]
    if not found:
        raise unknown("arm", name, (group.label for group in groups))
    if len(found) > 1:
        labels = ", ".join(group.label for group in found)
        raise InputError(f"the arm {name!r} has several configs; name one of: {labels}")
    return found[0]


def judge(groups: Sequence[Group], comparisons: Sequence[Comparison], family: int) -> list[Verdict]:
    """`family` is how many comparisons were planned, whether or not all can be made yet."""
    pairs = [(find_group(groups, c.a), find_group(groups, c.b)) for c in comparisons]
    samples = [_samples(*pair, c) for pair, c in zip(pairs, comparisons, strict=True)]
    raw = [
        statistics.permutation_p(*values, paired=c.test == "paired")
        for values, c in zip(samples, comparisons, strict=True)
    ]
    adjusted = statistics.holm(raw + [1.0] * (family - len(raw)))
    verdicts = []
    for c, (a, b), (ours, theirs), p in zip(comparisons, pairs, samples, adjusted, strict=False):
        difference = fmean(ours) - fmean(theirs) if ours and theirs else None
        seeds = (len(ours), len(theirs))
        identical = identical_seeds([a, b]).get(tuple(sorted([a.label, b.label])), [])
        telling = (count - len(identical) for count in seeds)
        if identical and set(identical) == a.by_seed.keys() & b.by_seed.keys():
            word = "tested nothing"
        elif difference and p <= statistics.ALPHA:
            word = "better" if (difference < 0) == (c.on == "steps") else "worse"
        elif family * statistics.smallest_p(*telling, paired=c.test == "paired") > statistics.ALPHA:
            word = "too few seeds"
        else:
            word = "unresolved"
        doubts = _doubts(a, b, identical)
        verdicts.append(Verdict(a.label, b.label, c.on, c.test, seeds, difference, p, word, doubts))
    return verdicts


def _samples(a: Group, b: Group, comparison: Comparison) -> tuple[list[float], list[float]]:
    ours, theirs = a.by_seed, b.by_seed
    if comparison.on == "steps":
        horizon = min(a.budgets | b.budgets, default=0)
        ours, theirs = _steps_by_seed(a, horizon), _steps_by_seed(b, horizon)
    if comparison.test == "paired":
        shared = sorted(ours.keys() & theirs.keys())
        return [ours[seed] for seed in shared], [theirs[seed] for seed in shared]
    return list(ours.values()), list(theirs.values())


def _steps_by_seed(group: Group, horizon: int) -> dict[int, float]:
    """Steps to solve, where a run that hadn't by the horizon counts as taking that long."""
    steps = defaultdict(list)
    for run in group.runs:
        if run.status in FINISHED:
            steps[run.seed].append(
                min(run.steps, horizon) if run.status == Status.SOLVED else horizon
            )
    return {seed: fmean(each) for seed, each in steps.items()}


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
    if any(run.status in (Status.PRUNED, Status.STALLED) for run in (*a.runs, *b.runs)):
        doubts.append(
            f"{pair} have runs that were stopped early; --at-step compares like with like."
        )
    return doubts
