"""Better, worse or unresolved: a function of two arms' seeds, in their order, and their answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from lyot_ray.analysis.answers import Accuracies, StoredAnswers
from lyot_ray.analysis.commands import settling_commands
from lyot_ray.analysis.groups import Group, find_group, identical_seeds, named_groups
from lyot_ray.analysis.labels import seeds_text
from lyot_ray.analysis.looks import first_seeds, look_levels, questions_level
from lyot_ray.analysis.notes import left_out
from lyot_ray.analysis.permutations import PermutationTest, smallest_p
from lyot_ray.analysis.question_noise import WidenedTest
from lyot_ray.analysis.questions import Comparison
from lyot_ray.analysis.statistics import ALPHA, holm
from lyot_ray.records import QUEUED, Status
from lyot_ray.store.identity import idle_keys, is_identity
from lyot_ray.store.schema import RunRow

UNRESOLVED, WAITING, TOO_FEW = "unresolved", "waiting", "too few seeds"
TESTED_NOTHING, NOT_JUDGED = "tested nothing", "not judged"
NEEDS_QUESTIONS = "needs more questions"


@dataclass(frozen=True)
class Verdict:
    """A comparison's result. `difference` is a's mean less b's, between `low` and `high`.

    `p` allows for all looks and comparisons: at 0.05 it decides, and the interval leaves out 0.
    `next_look` is the number of seeds at which it could be decided, if it isn't yet.
    """

    a: str
    b: str
    on: str
    test: str
    verdict: str
    seeds: tuple[int, int] = (0, 0)
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    next_look: int | None = None
    command: str | None = None
    """The command that settles a verdict which is waiting."""
    warnings: Sequence[str] = ()


def judge(
    groups: Sequence[Group], comparisons: Sequence[Comparison], step: int | None = None
) -> list[Verdict]:
    """A verdict for each comparison.

    One that can't be made says why, and still has its share of 0.05.
    """
    answers = StoredAnswers()
    pairs = [
        _obstacle(groups, each, step) or _Pair.of(groups, each, step, answers)
        for each in comparisons
    ]
    singles = [pair.single_p() if isinstance(pair, _Pair) else 1.0 for pair in pairs]
    adjusted, verdicts = holm(singles), []
    for c, pair, p, corrected in zip(comparisons, pairs, singles, adjusted, strict=True):
        if isinstance(pair, str):
            why = f"{c.a} against {c.b} wasn't judged, as {pair}."
            verdicts.append(Verdict(c.a, c.b, c.on, c.test, NOT_JUDGED, warnings=[why]))
        elif c.seeds is None:
            levels = look_levels(len(pairs), paired=c.is_paired)
            verdicts.append(pair.verdict(levels, questions_level(len(pairs))))
        else:
            passed = sum(q < p and r <= ALPHA for q, r in zip(singles, adjusted, strict=True))
            level = ALPHA / (len(pairs) - passed)
            found = pair.verdict({c.seeds: level}, level)
            verdicts.append(replace(found, p=found.p and corrected))
    return verdicts


def _obstacle(groups: Sequence[Group], comparison: Comparison, step: int | None) -> str | None:
    if comparison.benchmark and step is not None:
        return f"{comparison.benchmark} is scored only when a run ends"
    for name in (comparison.a, comparison.b):
        if not (found := named_groups(groups, name)):
            return f"{name} has no runs"
        if found[1:]:
            labels = ", ".join(group.label for group in found)
            return f"{name} has several configs: choose among {labels} with --versus"
        group, ends = found[0], (Status.SKIPPED, Status.SOLVED, Status.EXHAUSTED)
        if blank := [r for r in group.runs if r.status in ends and r.run_id not in group.readings]:
            return f"{name} has no score for {left_out(blank)}"
        scored = group.on(comparison.benchmark).readings
        if seeds := {r.seed for r in group.runs if r.status in ends and r.run_id not in scored}:
            return f"{name} has no score on {comparison.on} for {seeds_text(seeds)}"
    return None


@dataclass(frozen=True)
class _Pair:
    comparison: Comparison
    a: Group
    b: Group
    step: int | None
    seeds: Sequence[int]
    """The arms' seeds in order, up to the last seed of the arm that ends first."""
    answers: StoredAnswers

    @classmethod
    def of(
        cls,
        groups: Sequence[Group],
        comparison: Comparison,
        step: int | None,
        answers: StoredAnswers,
    ) -> "_Pair":
        names = comparison.a, comparison.b
        a, b = (find_group(groups, name).on(comparison.benchmark) for name in names)
        ours, theirs = ({run.seed for run in group.runs} for group in (a, b))
        seeds = sorted(seed for seed in ours | theirs if seed <= min(max(ours), max(theirs)))
        return cls(comparison, a, b, step, seeds, answers)

    def single_p(self) -> float:
        if not self.comparison.seeds:
            return 1.0
        look = self._first(self.comparison.seeds)
        return 1.0 if look.lacking else look.test().p

    def verdict(self, levels: Mapping[int, float], questions_level: float) -> Verdict:
        """The verdict of the first look that decides or has to wait, or else of the last look."""
        due = [count for count in levels if count <= len(self.seeds) or self.comparison.seeds]
        for count in due or [len(self.seeds)]:
            look, later = self._first(count), min((n for n in levels if n > count), default=None)
            if look.lacking:
                return (look if due else self._first(min(levels))).waiting()
            found = look.tested(levels.get(count, 0.0), questions_level, later)
            if found.verdict in ("better", "worse"):
                return found
        return replace(found, warnings=[*found.warnings, *self._unused(count)])

    def _first(self, count: int) -> "_Look":
        return _Look(self, first_seeds({run.seed for run in (*self.a.runs, *self.b.runs)}, count))

    def _unused(self, count: int) -> list[str]:
        if rest := {run.seed for run in (*self.a.runs, *self.b.runs)} - {*self.seeds[:count]}:
            return [f"{self.a.label} against {self.b.label} doesn't use {seeds_text(rest)}."]
        return []


@dataclass(frozen=True)
class _Look:
    pair: _Pair
    seeds: Sequence[int]

    @cached_property
    def arms(self) -> list[Group]:
        """Both arms, with a run for each of the look's seeds, and no others."""
        found = []
        for group in (self.pair.a, self.pair.b):
            absent = set(self.seeds) - {run.seed for run in group.runs}
            blanks = [replace(group.runs[0], seed=s, status=QUEUED, run_id="") for s in absent]
            runs = [run for run in group.runs if run.seed in self.seeds]
            found.append(replace(group, runs=runs + blanks))
        return found

    @cached_property
    def lacking(self) -> list[Group]:
        """Each arm's runs that are unfinished or were stopped early, if it has any."""
        own = (replace(g, runs=[r for r in g.runs if not self._counts(g, r)]) for g in self.arms)
        return [group for group in own if group.runs]

    def _counts(self, group: Group, run: RunRow) -> bool:
        step = self.pair.step if self.pair.comparison.on != "steps" else None
        is_whole = run.status in (Status.SOLVED, Status.EXHAUSTED) or run.epochs >= run.max_epochs
        return run.run_id in group.readings and (is_whole or bool(step and run.steps >= step))

    @cached_property
    def accuracies(self) -> Accuracies | None:
        """The arms' accuracies, or None for a comparison on steps, which have no questions."""
        if self.pair.comparison.on == "steps":
            return None
        return self.pair.answers.accuracies(*self.arms, on_validation=self.pair.step is not None)

    @cached_property
    def values(self) -> list[list[float]]:
        if self.accuracies:
            return self.accuracies.values
        horizon = min((budget for group in self.arms for budget in group.budgets), default=0)
        return [[*group.steps_by_seed(horizon).values()] for group in self.arms]

    @property
    def difference(self) -> float:
        return fmean(self.values[0]) - fmean(self.values[1])

    def test(self, scale: float = 1.0) -> PermutationTest | WidenedTest:
        """The look's test. `scale` is the questions' level over the seeds'."""
        across_seeds = PermutationTest.of(*self.values, paired=self.pair.comparison.is_paired)
        if not self.accuracies:
            return across_seeds
        return WidenedTest(across_seeds, self.difference, self.accuracies.noise, scale)

    def blank(self, word: str, next_look: int | None) -> Verdict:
        (a, b), c, seeds = self.arms, self.pair.comparison, (len(self.seeds),) * 2
        return Verdict(a.label, b.label, c.on, c.test, word, seeds, next_look=next_look)

    def waiting(self) -> Verdict:
        found = self.blank(WAITING, len(self.seeds))
        why = "; and for ".join(f"{group.label}, {left_out(group.runs)}" for group in self.lacking)
        command = settling_commands(self.lacking, self.seeds)
        note = f"{found.a} against {found.b} waits for {why}."
        return replace(found, command=command, warnings=[note])

    def tested(self, level: float, questions_level: float, next_look: int | None) -> Verdict:
        (a, b), c = self.arms, self.pair.comparison
        identical = identical_seeds(self.arms).get(tuple(sorted([a.label, b.label])), [])
        difference, test = self.difference, self.test(questions_level / level if level else 1.0)
        if not (telling := len(self.seeds) - len(identical)):
            word, next_look = TESTED_NOTHING, None
        elif level and test.p <= level:
            word, next_look = "better" if (difference < 0) == (c.on == "steps") else "worse", None
        elif isinstance(test, WidenedTest) and test.needs_more_questions(level):
            word, next_look = NEEDS_QUESTIONS, None
        else:
            word = TOO_FEW if smallest_p(telling, paired=c.is_paired) > level else UNRESOLVED
        doubts = _doubts(a, b, identical)
        if self.accuracies and self.accuracies.warning:
            doubts.insert(0, self.accuracies.warning)
        found = replace(self.blank(word, next_look), warnings=doubts)
        low, high = test.interval(level) or (None, None)
        p = min(test.p * ALPHA / level, 1.0) if level else None
        return replace(found, difference=difference, low=low, high=high, p=p)


def _doubts(a: Group, b: Group, identical: Sequence[int]) -> list[str]:
    # An option that only one side's variant has comes with the choice of that variant.
    shared = (key for key in a.settings if key in b.settings and is_identity(key))
    idle = idle_keys(a.settings) | idle_keys(b.settings)
    differing = [key for key in shared if key not in idle and a.settings[key] != b.settings[key]]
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
    return doubts
