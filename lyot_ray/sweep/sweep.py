"""One `tune` command: choose the profile, plan the runs, claim the sweep and run what is due."""

import json
import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from lyot_ray.analysis.questions import save_comparisons
from lyot_ray.checkpoints.resuming import resume_epoch
from lyot_ray.config.profiles import GPU_PROFILE
from lyot_ray.errors import InputError, warn
from lyot_ray.records import FINISHED, STOPPED, Outcome, Status
from lyot_ray.store.claim import claim
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.queue import enqueue, trim_queue
from lyot_ray.store.reading import read_runs
from lyot_ray.store.row_writer import RowWriter
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.execution.interrupts import Interruption
from lyot_ray.sweep.execution.runtime import Runtime
from lyot_ray.sweep.execution.shipping import Classes
from lyot_ray.sweep.execution.view import View
from lyot_ray.sweep.planning.capacity import Capacity
from lyot_ray.sweep.planning.continuity import Adoptions, check_continuity
from lyot_ray.sweep.planning.estimate import Estimate
from lyot_ray.sweep.planning.matching import StoredRuns
from lyot_ray.sweep.planning.mending import mend, tidy
from lyot_ray.sweep.planning.own_classes import check_own_classes, sent_classes
from lyot_ray.sweep.planning.plan import Choices, PlannedRun, Planner
from lyot_ray.sweep.planning.profile_choice import check_one_profile, profile_in_use, suited_profile
from lyot_ray.sweep.planning.slots import Slots
from lyot_ray.sweep.planning.space import SearchSpace
from lyot_ray.sweep.planning.stored_space import StoredPlanner, StoredSpace
from lyot_ray.sweep.rules.algorithms import Algorithms, checked_algorithms
from lyot_ray.sweep.rules.turns import START_SECONDS, TIME_IS_UP

CLOSING_SECONDS = 3.0
"""Kept back from a deadline, for the last scores and the table."""


@dataclass(frozen=True)
class Ending:
    failed: Sequence[RunRow] = ()
    interrupted: bool = False
    busy_seconds: float = 0.0
    """The time that this command spent training, per run that can train at once."""
    steps: int = 0
    trained_steps: int = 0
    """Of the steps that it added to the runs' records, those that it computed."""
    untried: Sequence[RunRow] = ()
    unfinished: int = 0
    """How many runs the deadline left with more to do."""

    def then(self, later: "Ending") -> "Ending":
        """Of a command that trains in rounds."""
        summed = ("busy_seconds", "steps", "trained_steps")
        return replace(later, **{key: getattr(self, key) + getattr(later, key) for key in summed})


@dataclass(frozen=True)
class Preview:
    actions: list[tuple[PlannedRun, str]]
    algorithms: Algorithms
    seconds: Callable[[], float | None]
    """How long the due runs would take on this machine. It may time a few steps."""


@dataclass(frozen=True)
class _Plan:
    runs: list[PlannedRun]
    algorithms: Algorithms
    store: StoredRuns


@dataclass
class Sweep:
    space: SearchSpace
    folder: SweepFolder
    profile: str
    choices: Choices
    runtime: Runtime
    view: View
    deadline: float = math.inf
    """When the command should have ended, by `time.monotonic`."""
    classes_file: Path | None = None
    command: Sequence[str] = ()
    """What the user typed, for the messages that say how to go on."""
    has_begun: bool = False
    """Whether the command has planned before, and said which profile it takes."""
    _classes: Classes = field(default_factory=Classes, init=False)
    _dry: bool = field(default=False, init=False)

    def preview(self) -> Preview:
        """What the command would do. Starts no Ray and writes nothing."""
        self._dry = True
        stored = self._stored()
        plan = self._plan(stored)
        if self.runtime.address is None:
            self._check_placement(plan.runs)
        self._check_code(plan, stored)
        spare = {run.row.run_id: "go on in spare time" for run in self._stopped(plan, stored)}
        actions = [
            (run, spare.get(run.row.run_id) or self._action(run, stored.get(run.row.run_id)))
            for run in plan.runs
        ]
        return Preview(actions, plan.algorithms, partial(self._estimate, plan, stored))

    def planned(self) -> list[PlannedRun]:
        with self.runtime:  # choosing a profile may join a cluster
            return self._plan(self._stored()).runs

    def run(self) -> Ending:
        with ExitStack() as stack:
            stack.enter_context(self.runtime)
            stored = self._stored()
            plan = self._plan(stored)
            if plan.runs and all(run.gate.skip for run in plan.runs) and not plan.algorithms.left:
                raise InputError(f"no run is left to train: {plan.runs[0].gate.skip}")
            self._check_placement([*self._due(plan, stored), *self._stopped(plan, stored)])
            adoptions = self._check_code(plan, stored)

            claim_lost = stack.enter_context(claim(self.folder, self.view.note))
            stack.callback(self.folder.temporary.delete)
            stack.callback(self.runtime.close)  # the claim must outlast the workers
            for run in self._due(plan, stored := self._stored()):
                if run.row.run_id in stored:
                    resume_epoch(self.folder, stored[run.row.run_id])
            stored = self._tidied(plan, adoptions)
            mend(self.folder, plan.runs, stored, self.view.note)
            if self.space.comparisons and not isinstance(self.space, StoredSpace):
                save_comparisons(self.folder, self.space.comparisons)
            return self._run_what_is_due(plan, stored, Interruption(claim_lost))

    def _run_what_is_due(
        self, plan: _Plan, stored: dict[str, RunRow], interruption: Interruption
    ) -> Ending:
        due, stopped = self._due(plan, stored), self._stopped(plan, stored)
        trim_queue(self.folder, keeps=plan.algorithms.planner.leaves_out)
        if not (due or stopped or plan.algorithms.left):
            self.view.note("Nothing is left to train.")
            return Ending()
        self.folder.set_aside_space()
        enqueue(self.folder, [run.waiting_row(stored) for run in due])
        if time.monotonic() > self.deadline - CLOSING_SECONDS - START_SECONDS:
            self.view.note("There is too little time to start a run.")
            return Ending(unfinished=len(due))
        with interruption.listening():
            ending = self._train(due, stopped, plan.algorithms, stored, interruption)
        if not interruption.claim_lost.is_set():
            with suppress(OSError):
                trim_queue(self.folder)
        return ending

    def _train(
        self,
        due: list[PlannedRun],
        stopped: list[PlannedRun],
        algorithms: Algorithms,
        stored: dict[str, RunRow],
        interruption: Interruption,
    ) -> Ending:
        sample = [run.config for run in (*due, *stopped, *algorithms.unproposed)]
        slots = Slots(self._capacity, sample, is_local=self.runtime.address is None)
        threads = slots.resources(sample[0])["CPU"]
        pace = f"{slots.at_once} at a time" + f" on {threads:g} threads" * (threads > 1)
        limit = ", as its memory allows no more" if slots.is_short_of_memory else ""
        self.view.note(f"Training {len(sample)} run(s) on {self._capacity.owner}, {pace}{limit}.")
        self.runtime.prepare(self._classes, sample, forks=slots.forks_workers)
        from lyot_ray.sweep.execution.driver import Driver

        last_moment = self.deadline - CLOSING_SECONDS
        driver = Driver(
            self.folder, self.runtime, slots, self.view, interruption, algorithms, last_moment
        )
        try:
            driver.run(due, stopped, stored)
        except (KeyboardInterrupt, SystemExit):  # while Ray starts, SIGTERM raises the second
            interruption.force()
        finally:
            self.runtime.close()
            other_cause = TIME_IS_UP if time.monotonic() > last_moment else "its driver failed"
            driver.settle_all(Outcome(Status.INTERRUPTED, interruption.reason or other_cause))
        ended = driver.ended
        failed = [row for row in ended.values() if row.status == Status.FAILED]
        before = [stored[run_id] for run_id in ended if run_id in stored]
        seconds, steps, trained_steps = (
            sum(getattr(row, column) for row in ended.values())
            - sum(getattr(row, column) for row in before)
            for column in ("train_seconds", "steps", "trained_steps")
        )
        rows = (ended.get(run.row.run_id, run.row) for run in due)
        unfinished = sum(row.status not in (*FINISHED, Status.FAILED) for row in rows)
        was_interrupted = interruption.reason is not None
        busy = seconds / slots.most_at_once
        return Ending(
            failed, was_interrupted, busy, steps, trained_steps, driver.untried, unfinished
        )

    def _stored(self) -> dict[str, RunRow]:
        return {row.run_id: row for row in read_runs(self.folder)}

    def _plan(self, stored: dict[str, RunRow]) -> _Plan:
        folder, profile = self.folder, self._choose_profile(stored)
        kind = StoredPlanner if isinstance(self.space, StoredSpace) else Planner
        store = StoredRuns(folder, stored.values(), self.choices.vouch)
        planner = kind(self.space, self.choices, profile, folder.name, store)
        if self.space.searcher is None:
            runs = planner.plan(note=self.view.note)
        else:  # the points that a searcher proposed before are continued like those of a grid
            keys = {key for arm in planner.arms for key in planner.variables(arm)}
            points = [json.loads(varied) for varied in {r.varied: 0 for r in stored.values()}]
            runs = planner.plan([point for point in points if point.keys() == keys])
        algorithms = checked_algorithms(planner, runs, self.folder)
        skips = {f"{r.row.arm} is skipped: {r.gate.skip}": 0 for r in runs if r.gate.skip}
        for note in (*planner.notes, *skips):
            warn(note)
        return _Plan(runs, algorithms, store)

    def _choose_profile(self, stored: dict[str, RunRow]) -> str:
        name, profile, profiles = self.folder.name, self.profile, self.space.profiles
        if profile != "auto":
            why = "asked."
        elif in_use := profile_in_use(stored.values()):
            profile, why = in_use, f"the sweep {name!r} has it already."
        elif profiles[0] == GPU_PROFILE:
            profile, why = suited_profile(profiles, self._capacity, name, self.command)
        else:
            profile, why = profiles[0], "the space names it first."
        try:
            check_one_profile(stored.values(), profile, name, self.command)
        except InputError as error:
            if not self._dry:
                raise
            warn(str(error))
        if not self.has_begun:
            self.view.note(f"Profile: {profile}, as {why}")
        return profile

    @cached_property
    def _capacity(self) -> Capacity:
        return Capacity.of_this_machine() if self._dry else self.runtime.capacity()

    def _check_placement(self, runs: Sequence[PlannedRun]) -> None:
        for run in runs:
            self._capacity.runs_at_once(run.config)

    def _check_code(self, plan: _Plan, stored: dict[str, RunRow]) -> Adoptions:
        due, planner = self._due(plan, stored), plan.algorithms.planner
        due += plan.algorithms.unproposed[:1]
        open_choices = [planner.variables(arm) for arm in planner.arms if plan.algorithms.left]
        # Before they are tried, which may change their state.
        training = [*due, *self._stopped(plan, stored)]
        self._classes = Classes(sent_classes(training, open_choices), self.classes_file)
        check_own_classes(due)
        return check_continuity(plan.runs, plan.store, {run.row.config_id for run in training})

    def _due(self, plan: _Plan, stored: dict[str, RunRow]) -> list[PlannedRun]:
        return [run for run in plan.runs if run.is_due(stored.get(run.row.run_id))]

    def _stopped(self, plan: _Plan, stored: dict[str, RunRow]) -> list[PlannedRun]:
        """Those that a deadline's spare time can go to."""
        stopped = []
        has_spare_time = self.deadline < math.inf and self.choices.seeds_by_arm is None
        for run in plan.runs if has_spare_time else ():
            row = stored.get(run.row.run_id)
            is_stopped = row and row.status in STOPPED and row.epochs < run.config.max_epochs
            if row and is_stopped and not run.is_due(row):
                with suppress(InputError):  # its checkpoints are gone
                    resume_epoch(self.folder, row)
                    stopped.append(run)
        return stopped

    def _estimate(self, plan: _Plan, stored: dict[str, RunRow]) -> float | None:
        runs = [*self._due(plan, stored), *self._stopped(plan, stored)]
        if not (runs := runs + plan.algorithms.unproposed):
            return None
        slots = Slots(self._capacity, [run.config for run in runs], is_local=True)
        estimate = Estimate(stored)
        estimate.time_steps(runs, slots)
        return estimate.seconds(runs, slots.at_once)

    def _action(self, run: PlannedRun, stored: RunRow | None) -> str:
        if run.gate.skip:
            return "skip"
        if stored and not run.is_due(stored):
            return f"keep ({stored.status})"
        epoch = resume_epoch(self.folder, stored) if stored else 0
        if not epoch and run.config.fork:
            return f"fork at epoch {run.config.forked_at}"
        return f"continue from epoch {epoch}" if epoch else "train"

    def _tidied(self, plan: _Plan, adoptions: Adoptions) -> dict[str, RunRow]:
        """The rows, after those of skipped runs and renamed arms are written too."""
        tidy(self.folder, plan.algorithms.planner.profile, adoptions)
        for row in (stored := self._stored()).values():
            if (arm := plan.algorithms.planner.arm_of(row)) != row.arm:
                RowWriter(self.folder, row).update(arm=arm)
        for run in plan.runs:
            if run.gate.skip and run.row.run_id not in stored:
                RowWriter(self.folder, run.row).end(Outcome(Status.SKIPPED, run.gate.skip))
        return self._stored()
