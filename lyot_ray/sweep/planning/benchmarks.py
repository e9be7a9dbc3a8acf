"""Refuses a planned comparison on a benchmark that its arms will never be scored on."""

from collections.abc import Sequence

from lyot_ray.analysis.questions import MEASURES, Comparison
from lyot_ray.errors import unknown
from lyot_ray.sweep.planning.plan import PlannedRun


def check_compared_benchmarks(
    comparisons: Sequence[Comparison], runs: Sequence[PlannedRun]
) -> None:
    tasks = {run.row.arm: run.config.task for run in runs}
    for comparison in comparisons:
        for arm in sorted(tasks.keys() & {comparison.a, comparison.b}):
            known = [*MEASURES, *(getattr(tasks[arm], "benchmarks", None) or ())]
            if comparison.on not in known:
                raise unknown(f"measure of the arm {arm}", comparison.on, known)
