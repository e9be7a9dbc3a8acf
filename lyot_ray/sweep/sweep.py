"""One request: choose the profile, plan the runs, claim the sweep and run what is due."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from lyot_ray.analysis.questions import save_comparisons
from lyot_ray.cache import cached_in
from lyot_ray.checkpoints.resuming import resume_epoch
from lyot_ray.config.profiles import GPU_PROFILE
from lyot_ray.errors import InputError, warn
from lyot_ray.fingerprint import each_class_hashed_once
from lyot_ray.records import FINISHED, Outcome, Status
from lyot_ray.store.claim import claim
from lyot_ray.store.queue import enqueue, trim_queue
from lyot_ray.store.reading import read_runs
from lyot_ray.store.row_writer import RowWriter
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.execution.interrupts import Interruption
from lyot_ray.sweep.execution.runtime import Runtime
from lyot_ray.sweep.execution.shipping import Classes
from lyot_ray.sweep.planning.benchmarks import check_compared_benchmarks
from lyot_ray.sweep.planning.capacity import Capacity
from lyot_ray.sweep.planning.continuity import Adoptions, check_continuity
from lyot_ray.sweep.planning.disk import check_disk, further_seeds_bytes, needed_bytes
from lyot_ray.sweep.planning.estimate import Estimate
from lyot_ray.sweep.planning.matching import StoredRuns
from lyot_ray.sweep.planning.mending import mend, score_new_benchmarks, tidy
from lyot_ray.sweep.planning.own_classes import check_own_classes, sent_classes
from lyot_ray.sweep.planning.plan import PlannedRun, Planner
from lyot_ray.sweep.planning.profile_choice import check_one_profile, profile_in_use, suited_profile
from lyot_ray.sweep.planning.slots import Slots
from lyot_ray.sweep.planning.starts import check_awaited
from lyot_ray.sweep.planning.stored_space import StoredPlanner, StoredSpace
from lyot_ray.sweep.request import Request, Result
from lyot_ray.sweep.rules.schedule import START_SECONDS
from lyot_ray.watching.progress import View

if TYPE_CHECKING:
    from lyot_ray.sweep.rules.search import Search
    from lyot_ray.sweep.rules.until_verdict import UntilVerdict

CLOSING_SECONDS = 3.0
"""The time kept back from a deadline, for the last scores and the table."""
S3_PATIENCE_SECONDS = 600.0


@dataclass
class Plan:
    planner: Planner
    runs: list[PlannedRun]
    store: StoredRuns
    stored: dict[str, RunRow]
    search: "Search | None"

    @property
    def due(self) -> list[PlannedRun]:
        return [run for run in self.runs if run.is_due(self.stored.get(run.row.run_id))]

    @property
    def unproposed(self) -> list[PlannedRun]:
        return self.search.unproposed if self.search else []

    def check_not_all_skipped(self) -> None:
        if self.runs and all(run.gate.skip for run in self.runs) and not self.unproposed:
            raise InputError(f"no run is left to train: {self.runs[0].gate.skip}")


class Sweep:
    def __init__(self, request: Request, view: View) -> None:
        self.request, self.space, self.view = request, request.space, view
        patient = replace(request.folder.results, patience=S3_PATIENCE_SECONDS)
        self.folder = replace(request.folder, results=patient)
        self.runtime = Runtime(request.address, request.wait_seconds, request.verbose)
        self._is_dry, self._profile = False, ""

    def preview(self) -> tuple[Plan, list[str]]:
        """The plan, and what would become of each of its runs. Starts no Ray and writes nothing."""
        self._is_dry = True
        with each_class_hashed_once(), cached_in(self.folder.cache, self.folder.bases):
            self._check(plan := self._plan())
        return plan, [self._action(run, plan.stored.get(run.row.run_id)) for run in plan.runs]

    def estimate(self, plan: Plan) -> float:
        """How long the due runs would take on this machine. It may time a few steps."""
        runs, estimate = plan.due + plan.unproposed, Estimate(plan.stored)
        slots = Slots(self._capacity, [run.config for run in runs], is_local=True)
        estimate.time_steps(runs, slots)
        return estimate.seconds(runs, slots.at_once)

    def disk_bytes(self, plan: Plan) -> int:
        """The most disk that a plan's checkpoints add, with all seeds that a verdict may take."""
        needed = needed_bytes(plan.due + plan.unproposed, plan.stored)
        if not self._rounds:
            return needed
        return needed + further_seeds_bytes(plan.runs, self.space.compared_arms, self._rounds.most)

    def run(self) -> Result:
        with (
            closing(self.runtime),
            each_class_hashed_once(),
            cached_in(self.folder.cache, self.folder.bases),
        ):
            (plan := self._plan()).check_not_all_skipped()
            training = plan.runs if self._rounds else plan.due + plan.unproposed
            # Before they are tried, which may change their state.
            choices = [plan.search.variables] if plan.search else []
            classes = Classes(sent_classes(training, choices), self.request.classes_file)
            adoptions = self._check(plan)
            # The claim must outlast the workers.
            with claim(self.folder, self.view.note) as claim_lost, closing(self.runtime):
                if not self._enqueue(plan, adoptions) and not plan.unproposed:
                    self.view.note("Nothing is left to train.")
                    return Result()
                if time.monotonic() > self.request.deadline - CLOSING_SECONDS - START_SECONDS:
                    self.view.note("There is too little time to start a run.")
                    return Result(unfinished=len(plan.due))
                with (interruption := Interruption(claim_lost)).listening():
                    result = self._train(plan, classes, interruption)
                if not claim_lost.is_set():
                    with suppress(OSError):
                        trim_queue(self.folder)
                return result

    def _train(self, plan: Plan, classes: Classes, interruption: Interruption) -> Result:
        due, before = plan.due, plan.stored
        coming = due + plan.unproposed
        configs = [run.config for run in (*coming, *(plan.runs if self._rounds else ()))]
        slots = Slots(self._capacity, configs, is_local=self.runtime.address is None)
        slots.expect(len(coming))
        threads = slots.resources(configs[0])["CPU"]
        pace = f"{slots.at_once} at a time"
        if threads > 1:
            pace += f" on {threads:g} threads"
        limit = ", as its memory allows no more" if slots.is_short_of_memory else ""
        self.view.note(f"Training {len(coming)} run(s) on {self._capacity.owner}, {pace}{limit}.")
        self.runtime.prepare(classes, configs, forks=slots.forks_workers)
        from lyot_ray.sweep.execution.driver import Driver

        driver = Driver(
            folder=self.folder,
            runtime=self.runtime,
            slots=slots,
            view=self.view,
            interruption=interruption,
            rows=dict(before),
            share=self.request.choices.share,
            deadline=self.request.deadline - CLOSING_SECONDS,
            search=plan.search,
            more_seeds=self._more_seeds,
        )
        driver.run(due, self._scheduler)
        changed = [row for key, row in driver.rows.items() if row != before.get(key)]
        seconds, steps, trained_steps = (
            sum(
                getattr(row, column) - getattr(before.get(row.run_id), column, 0) for row in changed
            )
            for column in ("train_seconds", "steps", "trained_steps")
        )
        untried = sum(run.is_given_up for run in driver.schedule.runs.values())
        over = sum(row.status in (*FINISHED, Status.FAILED) for row in changed)
        return Result(
            failed=[row for row in changed if row.status == Status.FAILED],
            interrupted=interruption.reason is not None,
            untried=untried,
            unfinished=len(driver.planned) - over - untried,
            busy_seconds=seconds / driver.most_at_once,
            steps=steps,
            trained_steps=trained_steps,
        )

    def _more_seeds(self) -> Sequence[PlannedRun]:
        if not self._rounds:
            return []
        plan = self._plan()
        return self._enqueue(plan, self._check(plan))

    @cached_property
    def _rounds(self) -> "UntilVerdict | None":
        if not self.request.until_verdict:
            return None
        from lyot_ray.sweep.rules.until_verdict import UntilVerdict  # SciPy is slow to load

        return UntilVerdict(self.space, self.request.choices, self.folder, self.view.note)

    def _plan(self) -> Plan:
        folder, stored = self.folder, {row.run_id: row for row in read_runs(self.folder)}
        choices = self._rounds.next_round() if self._rounds else self.request.choices
        store, search = StoredRuns(folder, stored.values(), choices.vouch), None
        kind = StoredPlanner if isinstance(self.space, StoredSpace) else Planner
        self._profile = self._profile or self._choose_profile(store.rows)
        planner = kind(self.space, choices, self._profile, folder.name, store)
        if self.space.searcher is not None:
            from lyot_ray.sweep.rules.search import Search

            search = Search(planner, folder, stored)
        runs = search.runs if search else planner.plan(note=self.view.note)
        if self._rounds:
            self._rounds.check_arms(runs)
        for run in (run for run in runs if run.gate.skip):
            warn(f"{run.row.arm} is skipped: {run.gate.skip}")
        return Plan(planner, runs, store, stored, search)

    def _choose_profile(self, stored: Sequence[RunRow]) -> str:
        name, command, profiles = self.folder.name, self.request.command, self.space.profiles
        if (profile := self.request.profile) != "auto":
            why = "asked."
        elif in_use := profile_in_use(stored):
            profile, why = in_use, f"the sweep {name!r} has it already."
        elif profiles[0] == GPU_PROFILE:
            profile, why = suited_profile(profiles, self._capacity, name, command)
        else:
            profile, why = profiles[0], "the space names it first."
        try:
            check_one_profile(stored, profile, name, command)
        except InputError as error:
            if not self._is_dry:
                raise
            warn(str(error))
        self.view.note(f"Profile: {profile}, as {why}")
        return profile

    @cached_property
    def _capacity(self) -> Capacity:
        return Capacity.of_this_machine() if self._is_dry else self.runtime.capacity()

    def _check(self, plan: Plan) -> Adoptions:
        """Refuse what couldn't be scheduled, placed, trained or continued."""
        due, self._scheduler = plan.due + plan.unproposed[:1], self._checked_scheduler(plan)
        if not (self._is_dry and self.runtime.address):
            for run in due:
                self._capacity.runs_at_once(run.config)
        check_awaited(due, plan.stored.values(), self.folder)
        try:
            check_disk(needed_bytes(plan.due + plan.unproposed, plan.stored), self.folder)
        except InputError as error:
            if not self._is_dry:
                raise
            warn(str(error))
        check_own_classes(due)
        check_compared_benchmarks(self.space.comparisons, plan.runs)
        return check_continuity(plan.runs, plan.store, {run.row.config_id for run in due})

    def _checked_scheduler(self, plan: Plan) -> Any:
        if self.space.scheduler is None:
            return None
        from lyot_ray.sweep.rules.schedulers import checked_scheduler

        runs = plan.runs + (plan.search.examples if plan.search else [])
        return checked_scheduler(self.space.scheduler, [run.config for run in runs])

    def _action(self, run: PlannedRun, stored: RunRow | None) -> str:
        if run.gate.skip:
            return "skip"
        if names := run.unscored_benchmarks(stored):
            return f"score {', '.join(names)}"
        if not run.config.max_epochs and run.is_due(stored):
            return "score"
        if stored and not run.is_due(stored):
            return f"keep ({stored.status})"
        epoch = resume_epoch(self.folder, stored) if stored else 0
        if not epoch and run.config.fork:
            return f"fork at epoch {run.config.forked_at}"
        return f"continue from epoch {epoch}" if epoch else "train"

    def _enqueue(self, plan: Plan, adoptions: Adoptions) -> list[PlannedRun]:
        """Put the folder in order, and return the runs that are then due. This needs the claim."""
        folder, planner = self.folder, plan.planner
        plan.stored = {row.run_id: row for row in read_runs(folder)}
        for run in (run for run in plan.due if run.row.run_id in plan.stored):
            resume_epoch(folder, plan.stored[run.row.run_id])
        tidy(folder, planner.profile, adoptions)
        for row in read_runs(folder):
            if (arm := planner.arm_of(row)) != row.arm:
                RowWriter(folder, row).update(arm=arm)
        for run in plan.runs:
            if run.gate.skip and run.row.run_id not in plan.stored:
                RowWriter(folder, run.row).end(Outcome(Status.SKIPPED, run.gate.skip))
        plan.stored = {row.run_id: row for row in read_runs(folder)}
        mend(folder, plan.runs, plan.stored, self.view.note)
        score_new_benchmarks(folder, plan.runs, plan.stored, self.view.note)
        if self.space.comparisons and not isinstance(self.space, StoredSpace):
            save_comparisons(folder, self.space.comparisons)
        trim_queue(folder, keeps=planner.leaves_out)
        if (due := plan.due) or plan.unproposed:
            folder.set_aside_space()
            enqueue(folder, [run.waiting_row(plan.stored) for run in due])
        return due
