"""`tune --until-verdict`: the arms of each open comparison get seeds, one look at a time."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from lyot_ray.analysis.comparing import sweep_groups
from lyot_ray.analysis.looks import LOOKS, first_seeds, look_levels
from lyot_ray.analysis.questions import Comparison, load_comparisons
from lyot_ray.analysis.verdicts import NOT_JUDGED, Verdict, judge
from lyot_ray.errors import InputError
from lyot_ray.store.queue import planned_runs
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.planning.stored_space import StoredSpace
from lyot_ray.sweep.sweep import Ending, Preview, Sweep

Seeds = dict[str, list[int]]
"""By arm."""


@dataclass
class UntilVerdict:
    """It keeps nothing of its own, so the same command goes on from whatever the store holds."""

    sweep: Sweep

    def __post_init__(self) -> None:
        space, choices = self.sweep.space, self.sweep.choices
        self.arms = space.chosen_arms(choices.arms)
        self.family = space.comparisons
        self.own_seeds = dict.fromkeys(self.arms, space.seed_list)
        if isinstance(space, StoredSpace):  # it has only the arms and comparisons that were chosen
            self.family = load_comparisons(self.sweep.folder)
            self.own_seeds = {arm: [row.seed for row in own] for arm, own in space.rows.items()}
        self.comparisons = [c for c in self.family if {c.a, c.b} <= self.arms.keys()]
        if not self.comparisons:
            raise InputError(
                "--until-verdict needs a planned comparison, and both its arms: "
                "give the space comparisons=[Comparison(a=..., b=...)]"
            )
        if space.searcher is not None or not isinstance(choices.seeds, int | None):
            raise InputError("--until-verdict chooses the seeds, so it takes no --seed or searcher")
        self.most = choices.seeds or max(LOOKS[-1], *map(self._first_look, self.comparisons))
        for each in self.comparisons:
            if (first := self._first_look(each)) > self.most:
                raise InputError(f"{each.a} against {each.b} takes --seeds {first} or more")

    def preview(self) -> Preview:
        """Of the next round."""
        self._check_arms()
        return self._round(self._wanted(self._verdicts())).preview()

    def run(self) -> Ending:
        self._check_arms()
        total, trained = Ending(), None
        while (wanted := self._wanted(verdicts := self._verdicts())) != trained:
            for comparison, verdict in verdicts.items():
                self.sweep.view.note(self._progress(comparison, verdict))
            total, trained = total.then(ending := self._round(wanted).run()), wanted
            if ending.failed or ending.interrupted or ending.unfinished:
                break
        return total

    def _check_arms(self) -> None:
        """An arm with a second config would never be judged, however many seeds it got."""
        stored = planned_runs(self.sweep.folder)
        first = self._round({arm: self._seeds(stored, [arm], 1) for arm in self.arms})
        configs, planned = defaultdict(set), first.planned()
        self.sweep = replace(self.sweep, has_begun=True)
        for row in (*stored, *(run.row for run in planned)):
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

    def _verdicts(self) -> dict[Comparison, Verdict]:
        every = self.family
        found = dict(zip(every, judge(sweep_groups(self.sweep.folder, None), every), strict=True))
        return {each: found[each] for each in self.comparisons}

    def _first_look(self, comparison: Comparison) -> int:
        return comparison.seeds or min(look_levels(len(self.family), paired=comparison.is_paired))

    def _goal(self, comparison: Comparison, verdict: Verdict) -> int:
        """The seeds that it is to have: those of its next look, or else those that it has."""
        if verdict.verdict == NOT_JUDGED:
            return self._first_look(comparison)
        if verdict.next_look and verdict.next_look <= self.most:
            return verdict.next_look
        return min(verdict.seeds[0], self.most)

    def _wanted(self, verdicts: dict[Comparison, Verdict]) -> Seeds:
        """An arm that nothing is asked of has the space's own seeds."""
        wanted: dict[str, set[int]] = defaultdict(set)
        stored = planned_runs(self.sweep.folder)
        for each, verdict in verdicts.items():
            seeds = self._seeds(stored, [each.a, each.b], self._goal(each, verdict))
            for arm in (each.a, each.b):
                wanted[arm].update(seeds)
        return {arm: sorted(wanted.get(arm, self.own_seeds[arm])) for arm in self.arms}

    def _seeds(self, stored: Sequence[RunRow], arms: Collection[str], count: int) -> list[int]:
        """They begin with those that the space names or the arms have."""
        named = {seed for arm in arms for seed in self.own_seeds[arm]}
        return first_seeds(named | {row.seed for row in stored if row.arm in arms}, count)

    def _round(self, wanted: Seeds) -> Sweep:
        seeds = sorted({seed for own in wanted.values() for seed in own})
        choices = replace(self.sweep.choices, seeds=seeds, seeds_by_arm=wanted)
        return replace(self.sweep, choices=choices)

    def _progress(self, comparison: Comparison, verdict: Verdict) -> str:
        goal, pair = self._goal(comparison, verdict), f"{comparison.a} against {comparison.b}"
        so_far = f"{verdict.verdict} at {verdict.seeds[0]} seeds"
        if verdict.p is None:
            return f"{pair}: training both to {goal} seeds."
        return f"{pair}: {so_far}" + (
            f"; training both to {goal}." if goal > verdict.seeds[0] else "."
        )
