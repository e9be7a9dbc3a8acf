"""`tune --until-verdict`: the arms of each open comparison get seeds, one look at a time."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

from lyot_ray.analysis.comparing import sweep_groups
from lyot_ray.analysis.looks import LOOKS, first_seeds, look_levels
from lyot_ray.analysis.questions import Comparison, load_comparisons
from lyot_ray.analysis.verdicts import NOT_JUDGED, Verdict, judge
from lyot_ray.errors import InputError
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.identity import without_superseded
from lyot_ray.store.queue import planned_runs
from lyot_ray.sweep.planning.plan import Choices, PlannedRun
from lyot_ray.sweep.planning.space import SearchSpace
from lyot_ray.sweep.planning.stored_space import StoredSpace


@dataclass
class UntilVerdict:
    """The rounds of `--until-verdict`.

    They keep no state, so the same command goes on from whatever the store holds.
    """

    space: SearchSpace
    choices: Choices
    folder: SweepFolder
    note: Callable[[str], None]

    def __post_init__(self) -> None:
        space, choices = self.space, self.choices
        self.arms = space.chosen_arms(choices.arms)
        self.family = space.comparisons
        self.own_seeds = dict.fromkeys(self.arms, space.seed_list)
        if isinstance(space, StoredSpace):  # it has only the arms and comparisons that were chosen
            self.family = load_comparisons(self.folder)
            self.own_seeds = {arm: [row.seed for row in own] for arm, own in space.rows.items()}
        self.comparisons = [c for c in self.family if {c.a, c.b} <= self.arms.keys()]
        if not self.comparisons:
            raise InputError(
                "--until-verdict needs a planned comparison, and both its arms: "
                "give the space comparisons=[Comparison(a=..., b=...)]"
            )
        if space.searcher is not None or not isinstance(choices.seeds, Integral | None):
            raise InputError("--until-verdict chooses the seeds, so it takes no --seed or searcher")
        self.most = choices.seeds or max(LOOKS[-1], *map(self._first_look, self.comparisons))
        for each in self.comparisons:
            if (first := self._first_look(each)) > self.most:
                raise InputError(f"{each.a} against {each.b} takes --seeds {first} or more")

    def next_round(self) -> Choices:
        """The choices, with the seeds that the verdicts so far ask for.

        An arm in no comparison has the space's own seeds.
        """
        verdicts = judge(sweep_groups(self.folder, None), self.family)
        stored, wanted = planned_runs(self.folder), defaultdict[str, set[int]](set)
        for each, verdict in zip(self.family, verdicts, strict=True):
            if each in self.comparisons:
                self.note(self._progress(each, verdict))
                named = {row.seed for row in stored if row.arm in (each.a, each.b)}
                named |= {*self.own_seeds[each.a], *self.own_seeds[each.b]}
                for arm in (each.a, each.b):
                    wanted[arm].update(first_seeds(named, self._goal(each, verdict)))
        by_arm = {arm: sorted(wanted.get(arm, self.own_seeds[arm])) for arm in self.arms}
        seeds = sorted({seed for own in by_arm.values() for seed in own})
        return replace(self.choices, seeds=seeds, seeds_by_arm=by_arm)

    def check_arms(self, planned: Sequence[PlannedRun]) -> None:
        """An arm with a second config would never be judged, however many seeds it got."""
        configs, stored = defaultdict(set), planned_runs(self.folder)
        for row in without_superseded([*stored, *(run.row for run in planned)]):
            configs[row.arm].add(row.config_id)
        skips = {run.row.arm: f"is skipped: {run.gate.skip}" for run in planned if run.gate.skip}
        for arm in (arm for each in self.comparisons for arm in (each.a, each.b)):
            if len({run.row.config_id for run in planned if run.row.arm == arm}) != 1:
                problem = "is a grid, or has the same config as another arm"
            elif len(configs[arm]) > 1:
                problem = "has runs of another config in this sweep; give the sweep another --name"
            elif not (problem := skips.get(arm, "")):
                continue
            raise InputError(f"no verdict can come, as {arm} {problem}")

    def _first_look(self, comparison: Comparison) -> int:
        return comparison.seeds or min(look_levels(len(self.family), paired=comparison.is_paired))

    def _goal(self, comparison: Comparison, verdict: Verdict) -> int:
        """How many seeds a comparison is to have: those of its next look, or else those it has."""
        if verdict.verdict == NOT_JUDGED:
            return self._first_look(comparison)
        if verdict.next_look and verdict.next_look <= self.most:
            return verdict.next_look
        return min(verdict.seeds[0], self.most)

    def _progress(self, comparison: Comparison, verdict: Verdict) -> str:
        goal, pair = self._goal(comparison, verdict), f"{comparison.a} against {comparison.b}"
        so_far = f"{verdict.verdict} at {verdict.seeds[0]} seeds"
        if verdict.p is None:
            return f"{pair}: training both to {goal} seeds."
        return f"{pair}: {so_far}" + (
            f"; training both to {goal}." if goal > verdict.seeds[0] else "."
        )
