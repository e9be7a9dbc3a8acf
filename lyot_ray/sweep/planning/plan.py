"""From a search space to a checked list of runs, without Ray."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from lyot_ray.config.profiles import Settings
from lyot_ray.config.resolve import readable, resolve, unchecked
from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import InputError, warn
from lyot_ray.records import FINISHED, Status
from lyot_ray.settings import dotted, is_variable
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.planning import sampling
from lyot_ray.sweep.planning.checks import Checker, GateCheck
from lyot_ray.sweep.planning.matching import StoredRuns
from lyot_ray.sweep.planning.rows import new_row
from lyot_ray.sweep.planning.space import MOST_RUNS, SearchSpace, checked_seeds
from lyot_ray.sweep.planning.starts import awaited, check_held_out, check_start

MANY_RUNS, NOTE_SECONDS = 1000, 5.0
"""Planning announces itself at once for this many runs, and reports its progress this often."""


@dataclass(frozen=True)
class Choices:
    """What the command line says about a space."""

    arms: Sequence[str] = ()
    seeds: int | Sequence[int] | None = None
    overrides: Settings = field(default_factory=dict)
    early_stop: bool = True
    share: bool = True
    vouch: Sequence[str] = ()
    seeds_by_arm: Mapping[str, Sequence[int]] | None = None
    """Each arm's own seeds, where arms get only some of `seeds`."""


@dataclass(frozen=True)
class PlannedRun:
    config: RunConfig
    row: RunRow
    gate: GateCheck
    may_stop: bool = True
    """Whether the run may be stopped early, which no run of a planned comparison may."""

    def is_due(self, stored: RunRow | None) -> bool:
        """Whether the run has training left to do, given its row in the store."""
        if self.gate.skip or (stored and stored.status == Status.SOLVED):
            return False
        if stored is None:
            return True
        has_budget = stored.epochs < self.config.max_epochs
        if stored.status == Status.STALLED:
            return has_budget and self.config.stall is None
        if stored.status == Status.PRUNED:
            return has_budget and not self.may_stop
        return has_budget or stored.status != Status.EXHAUSTED

    def unscored_benchmarks(self, stored: RunRow | None) -> list[str]:
        """The benchmarks that a finished run lacks. One that is due scores all when it ends."""
        if stored is None or stored.status not in FINISHED or self.is_due(stored):
            return []
        scored, hashes = stored.benchmark_scores, self.config.benchmark_hashes()
        return [name for name in hashes if scored.get(name, {}).get("questions") != hashes[name]]

    def waiting_row(self, stored: Mapping[str, RunRow]) -> RunRow:
        """Where the run stands before it starts, with the budget that it is about to have."""
        return replace(stored.get(self.row.run_id, self.row), max_epochs=self.row.max_epochs)


@dataclass
class _Progress:
    total: int
    note: Callable[[str], None] | None
    done: int = 0
    noted_at: float = field(default_factory=time.monotonic)

    def add(self, runs: int) -> None:
        is_first = not self.done and self.total >= MANY_RUNS
        if self.note and (is_first or time.monotonic() > self.noted_at + NOTE_SECONDS):
            self.noted_at = time.monotonic()
            self.note(f"Planning {self.total:,} runs: {self.done:,} checked so far.")
        self.done += runs


class Planner:
    """The planner of a space's runs.

    With no `store`, it plans as for an empty one, and no setting can name a RUN.
    """

    def __init__(
        self,
        space: SearchSpace,
        choices: Choices,
        profile: str,
        sweep: str,
        store: StoredRuns | None = None,
    ) -> None:
        self.space, self.choices, self.profile, self.sweep = space, choices, profile, sweep
        self.arms = space.chosen_arms(choices.arms)
        self.seeds = space.seed_list if choices.seeds is None else checked_seeds(choices.seeds)
        self.store = store
        self._checker = Checker()
        self._arms_by_config: dict[str, list[str]] = defaultdict(list)
        self._parents: dict[tuple[str, int], PlannedRun] = {}
        layers = (dict(dotted(each)) for each in (*space.arms.values(), choices.overrides))
        self._parent_arms = [layer.get("init.arm") for layer in layers]
        if any("seed" in layer for layer in (space.base, *self.arms.values(), choices.overrides)):
            raise InputError("seeds are an axis of their own: use --seeds, or the space's `seeds`")

    def variables(self, arm: str) -> dict[str, Any]:
        return self._layers(arm)[1]

    def points(self, arm: str, samples: int) -> list[dict[str, Any]]:
        layers, variables = self._layers(arm)
        drawn = tuple(f"{key.removesuffix('.name')}." for key in variables)  # with their options
        fixed = [
            {k: v for k, v in layer.items() if not (is_variable(v) or k.startswith(drawn))}
            for layer in layers
        ]
        try:
            return sampling.points(variables, samples, partial(readable, self.profile, *fixed))
        except InputError as error:
            raise InputError(f"{error} (arm {arm})") from None

    def plan(
        self, points: Sequence[Settings] | None = None, note: Callable[[str], None] | None = None
    ) -> list[PlannedRun]:
        """All runs, seed by seed. `points` stands in for the space's own grids and samplers."""
        samples = self.space.samples
        by_arm = {arm: self.points(arm, samples) if points is None else points for arm in self.arms}
        total = len(self.seeds) * sum(map(len, by_arm.values()))
        if total > MOST_RUNS:
            raise InputError(f"a sweep can have at most {MOST_RUNS:,} runs")
        configs: dict[str, list[PlannedRun]] = {}
        progress = _Progress(total, note)
        for arm, own in by_arm.items():
            for point in own:
                progress.add(len(self.seeds))
                runs = self.runs_at(arm, point)
                self._arms_by_config[runs[0].row.config_id].append(arm)
                twin = configs.setdefault(runs[0].row.config_id, runs)[0].row.arm
                if twin != arm:
                    warn(f"{arm} has the same config as {twin}, so it trains once")
        every = (run for seed_runs in zip(*configs.values(), strict=True) for run in seed_runs)
        return self._with_parents([run for run in every if not self._is_spared(run.row)])

    def _with_parents(self, runs: list[PlannedRun]) -> list[PlannedRun]:
        """The runs, with the parents that they have yet to start from, even if not asked for."""
        if not self.store:
            return runs
        ids = {run.row.run_id for run in runs}
        for run in runs:
            key = awaited(run.config, run.row.run_id, self.store.folder)
            if key in self._parents and (parent := self._parents[key]).row.run_id not in ids:
                ids.add(parent.row.run_id)
                runs.append(parent)
        return runs

    def _is_spared(self, row: RunRow) -> bool:
        by_arm = self.choices.seeds_by_arm
        return by_arm is not None and row.seed not in by_arm.get(row.arm, ())

    def arm_of(self, stored: RunRow) -> str:
        """The name that the plan gives a stored run's config, as the space may have renamed it."""
        arms = self._arms_by_config.get(stored.config_id, [stored.arm])
        # `--set` can give one arm another's config, and `--arm` can hide the arm that has it.
        is_whole = stored.arm in self.arms and not self.choices.overrides
        if stored.arm in arms or (stored.arm in self.space.arms and not is_whole):
            return stored.arm
        return arms[0]

    def leaves_out(self, row: RunRow) -> bool:
        """Whether `--arm` or `--seed` keeps this command from a run that another one planned."""
        by_seed = isinstance(self.choices.seeds, Collection) and row.seed not in self.seeds
        is_ours = row.profile == self.profile and row.arm in self.space.arms
        return is_ours and (by_seed or row.arm not in self.arms or self._is_spared(row))

    def runs_at(self, arm: str, point: Settings, heirs: Sequence[str] = ()) -> list[PlannedRun]:
        """One config of an arm, at every seed. `heirs` are the arms that are to start from it."""
        layers = sampling.at_point(*self._layers(arm), point)
        is_parent = bool(heirs) or arm in self._parent_arms
        may_stop = self.choices.early_stop and arm not in self.space.compared_arms and not is_parent
        if not may_stop:
            layers.append({"stall": None})
        if is_parent:
            layers.append({"logging.checkpoint_every": 1})  # so that its best epoch has one
        if "max_epochs" in self.choices.overrides and arm not in self.choices.arms:
            budget = self._budget_of_unnamed(arm, layers)
            if arm not in self.arms or not budget:  # an untrained arm stays so, unless it is named
                layers.append({"max_epochs": budget})
        try:
            resolved = self.store.resolve if self.store else resolve
            seeds = list(dict.fromkeys(self.seeds))
            configs = [resolved(self.profile, *layers, {"seed": seed}) for seed in seeds]
            if self._needs_its_parent(configs[0]):
                layers.append(self._parent_of(configs[0], point, [*heirs, arm]))
                configs = [resolved(self.profile, *layers, {"seed": seed}) for seed in seeds]
            gate = self._checker.check(configs[0])
            rows = [new_row(config, self.sweep, arm, sampling.as_data(point)) for config in configs]
            if self.store:
                rows = self.store.with_their_ids(configs[0], rows, self.space.arms)
                by_id = {row.run_id: config for row, config in zip(rows, configs, strict=True)}
                check_start(by_id, self.store.folder)
        except InputError as error:
            raise InputError(f"{error} (arm {arm})") from None
        if gate.warning:
            warn(f"{arm}: {gate.warning}")
        return [PlannedRun(*each, gate, may_stop) for each in zip(configs, rows, strict=True)]

    def _budget_of_unnamed(self, arm: str, layers: Sequence[Settings]) -> int:
        """The budget of a parent arm that `--arm` doesn't name.

        A larger budget for the named arms doesn't apply to the arm that they start from.
        """
        own = sampling.separate(self.space.base, self.space.arms[arm])[0]
        budgets = (unchecked(self.profile, *each)["max_epochs"] for each in (own, layers))
        return min(budget for budget in budgets if isinstance(budget, int))

    def _needs_its_parent(self, config: RunConfig) -> bool:
        """A stored config knows its parent already, unless this command changes its budget."""
        if not config.init or not config.init.arm:
            return False
        has_new_budget = "max_epochs" in self.choices.overrides and config.init.arm in self.arms
        return has_new_budget or not config.init.source()

    def _parent_of(self, config: RunConfig, point: Settings, heirs: Sequence[str]) -> Settings:
        """Plans the config that `init.arm` names, at the same point. Returns what identifies it."""
        from lyot_ray.checkpoints.lineage import Lineage
        from lyot_ray.checkpoints.starting import other_sizes

        (arm,) = self.space.chosen_arms([str(config.init and config.init.arm)])
        if arm in heirs:
            raise InputError(f"init.arm goes in a circle: {' starts from '.join([*heirs, arm])}")
        if loose := self.variables(arm).keys() - point.keys():
            raise InputError(f"init.arm={arm} has several configs, as it alone varies {min(loose)}")
        first, *_ = runs = self.runs_at(
            arm, {key: point[key] for key in self.variables(arm)}, heirs
        )
        if needed := other_sizes(first.config.model.settings(), first.config.vocabulary, config):
            raise InputError(f"to start from the arm {arm}, set {needed}")
        self._parents |= {(run.row.config_id, run.row.seed): run for run in runs}
        check_held_out(config, Lineage().including(first.config, epochs=0))
        return {"init.source": first.row.config_id, "init.arm_epochs": self._final_budget(runs)}

    def _final_budget(self, seeds: Sequence[PlannedRun]) -> int:
        """The budget under which a config's runs end, which a stored run may have settled."""
        budget, rows = seeds[0].config.max_epochs, self.store.rows if self.store else ()
        planned = {run.row.run_id for run in seeds}
        settled = [
            row.max_epochs if row.status in FINISHED else row.epochs
            for row in rows
            if row.run_id in planned and (row.status == Status.SOLVED or row.epochs > budget)
        ]
        return max(settled) if len(settled) == len(planned) else budget

    def _layers(self, arm: str) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        return sampling.separate(self.space.base, self.space.arms[arm], self.choices.overrides)
