"""The driver decides nothing: it tells `Schedule` what Tune saw, and carries out the orders."""

import time
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from lyot_ray.analysis.labels import config_label
from lyot_ray.errors import warn
from lyot_ray.records import Outcome, Status
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.identity import sibling_key
from lyot_ray.store.reading import read_runs
from lyot_ray.store.row_writer import RowWriter
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.execution.cluster.shared_storage import check_nodes_share
from lyot_ray.sweep.execution.cluster.waiting import Waiting
from lyot_ray.sweep.execution.coordinator import Coordinator
from lyot_ray.sweep.execution.interrupts import Interruption
from lyot_ray.sweep.execution.job import Job
from lyot_ray.sweep.execution.runtime import Runtime
from lyot_ray.sweep.execution.tuner import HEAD_NODE, run_trials
from lyot_ray.sweep.planning.estimate import Estimate
from lyot_ray.sweep.planning.plan import PlannedRun
from lyot_ray.sweep.planning.slots import Slots
from lyot_ray.sweep.planning.starts import awaited, fill_cache
from lyot_ray.sweep.rules import orders
from lyot_ray.sweep.rules.reports import REPORT
from lyot_ray.sweep.rules.schedule import Run, Schedule, State
from lyot_ray.sweep.rules.schedulers import Cooperative
from lyot_ray.sweep.rules.search import Search
from lyot_ray.watching.progress import Progress, Standing, Turn, View, ending_text

LOOK_SECONDS, COUNT_SECONDS = 0.5, 3.0
"""How often the driver asks what the workers are doing, and how often it counts nodes and runs."""


class _StoppedWaiting(BaseException):
    """The signal to leave Tune at once. For an `Exception`, Tune would wait for its trials."""


@dataclass(eq=False)
class Driver(tune.Callback):
    folder: SweepFolder
    runtime: Runtime
    slots: Slots
    view: View
    interruption: Interruption
    rows: dict[str, RunRow]
    """The runs' rows as the store has them, between turns."""
    share: bool
    deadline: float
    search: Search | None
    more_seeds: Callable[[], Sequence[PlannedRun]]

    def __post_init__(self) -> None:
        self.schedule = Schedule(self.slots.at_once, self.deadline)
        self.planned: dict[str, PlannedRun] = {}
        self.most_at_once = 1
        self._name = f"lyot-coordinator-{uuid.uuid4().hex}"
        self._orders: deque[orders.Order] = deque()
        self._jobs: dict[str, Job] = {}
        self._trials: deque[dict[str, Any]] = deque()
        self._activities: dict[str, str] = {}
        self._standings: dict[str, Standing | None] = {}
        self._families: dict[str, set[str]] = defaultdict(set)
        for row in self.rows.values():
            self._families[sibling_key(row)].add(row.run_id)
        self._estimate, self._waiting = Estimate(self.rows), Waiting(self.view.note)
        self._progress, self._next_look, self._next_count = Progress(), 0.0, 0.0
        self._marker: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks for a restore that we never ask for

    def run(self, due: Sequence[PlannedRun], scheduler: Any) -> None:
        """Train the due runs, end Ray, and leave each run that was started with a true row."""
        self._scheduler = Cooperative(scheduler, self._pruned)
        try:
            self._scratch = self.runtime.connect(self.slots.capacity.nodes[0])
            actor = ray.remote(num_cpus=0, resources=HEAD_NODE)(Coordinator)
            self._coordinator: Any = actor.options(name=self._name).remote()
            if self.runtime.address:
                self._marker = check_nodes_share(self.folder, self.slots.capacity)
            self.schedule.time_passed(time.monotonic())
            self._add(due)
            with self.interruption.listening(), suppress(_StoppedWaiting):  # Ray took the handler
                run_trials(self._propose, self._scheduler, self, self._scratch)
        except (KeyboardInterrupt, SystemExit):  # while Ray starts, SIGTERM raises the second
            self.interruption.force()
        finally:
            self.runtime.close()
            self.schedule.signalled(self.interruption.reason or "its driver failed")
            for run_id in list(self._jobs):
                self._turn_is_over(run_id)
            for order in (each for each in self._orders if isinstance(each, orders.Record)):
                self._record(order)

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if self.interruption.claim_lost.is_set():
            raise _StoppedWaiting  # a worker that stopped in good order would write its row
        if (now := time.monotonic()) >= self._next_look:
            self._next_look = now + LOOK_SECONDS
            self._look_around(now)
        self._carry_out_orders()

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        if (report := result.get(REPORT)) is None:  # the trial's own last word
            return
        row = self.planned[trial.config["run_id"]].row
        self._orders += self.schedule.epoch_ended(
            row.run_id, report.epochs, report.steps, report.epoch_seconds, report.followers
        )
        self._estimate.trained(row, report.steps, report.epoch_seconds)
        self._standings[row.run_id] = report.standing
        self._activities[row.run_id] = ""
        self._show()
        for warning in report.warnings:
            warn(warning)

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        if trial.last_result.get("unplaced"):
            self._orders += self.schedule.no_node_came(trial.config["run_id"])
        self._turn_is_over(trial.config["run_id"], trial.last_result.get("failure"))

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        error = trial.get_error() or "its trial's process died, or couldn't start"
        self._turn_is_over(trial.config["run_id"], str(error).strip().splitlines()[-1])

    def _pruned(self, run_id: str, verdict: Outcome) -> None:
        self._orders += self.schedule.pruned(run_id, verdict)

    def _propose(self) -> Any:
        self._carry_out_orders()
        if self._trials:
            return self._trials.popleft()
        return None if self.schedule.turns else Searcher.FINISHED

    def _add(self, due: Sequence[PlannedRun]) -> None:
        fill_cache([run.config for run in due], self.folder)
        runs = []
        for run in due:
            row, key = self.rows.get(run.row.run_id, run.row), sibling_key(run.row)
            self.planned[row.run_id], family = run, key if self.share else row.run_id
            self._families[key].add(row.run_id)
            needs = repr((self.slots.capacity.worker_resources(run.config), run.config.workers))
            place = row.run_id, row.config_id, row.seed, family, needs, row.epochs, row.steps
            runs.append(Run(*place, parent=awaited(run.config, row.run_id, self.folder)))
        self._orders += self.schedule.added(runs)

    def _carry_out_orders(self) -> None:
        while self._orders:
            match self._orders.popleft():
                case orders.Start(run_id, followers):
                    self._start(self.planned[run_id], followers)
                case orders.Stop(run_id, request):
                    self._coordinator.stop.remote(run_id, request)
                case orders.Record() as order:
                    self._record(order)
                case orders.End(run_id):
                    self._scheduler.run_ended(run_id)
                    if self.search:
                        self.search.run_ended(self.rows.get(run_id, self.planned[run_id].row))
                case orders.GiveUp(run_id, why):
                    label = config_label(self.planned[run_id].row)
                    self.view.note(f"In {label}, {why}, so no more such runs are started.")
                case orders.AddPoint() if self.search and (due := self.search.next_runs()):
                    self._add(due)
                case orders.AddSeeds():
                    self._add_seeds()
                case orders.Leave():
                    raise _StoppedWaiting

    def _add_seeds(self) -> None:
        if due := [run for run in self.more_seeds() if run.row.run_id not in self.planned]:
            self._orders += self.schedule.time_passed(time.monotonic())
            self._add(due)
            self.slots.expect(len(due))
            self._orders += self.schedule.places_changed(self.slots.at_once)

    def _start(self, run: PlannedRun, followers: Sequence[str]) -> None:
        run_id, held = run.row.run_id, [job.resources for job in self._jobs.values()]
        file = self.runtime.classes.file if run.config.own_parts() else None
        self._coordinator.new_turn.remote(run_id)
        job = self._jobs[run_id] = Job(
            folder=self.folder,
            row=replace(run.row, space_file=str(file) if file else None),
            shipped_files=self.runtime.shipped,
            workers=run.config.workers,
            resources=self.slots.resources(run.config, held),
            coordinator_name=self._name,
            scratch=str(self._scratch),
            wait_seconds=self.runtime.wait_seconds,
            on_cluster=self.runtime.address is not None,
            marker=self._marker,
            siblings=sorted(self._families[sibling_key(run.row)]) if self.share else None,
            followers=[self.planned[each].row for each in followers],
        )
        self.most_at_once = max(self.most_at_once, self.slots.at_once)
        self._trials.append({"run_id": run_id, "may_stop": run.may_stop, "job": job.packed()})

    def _turn_is_over(self, run_id: str, failure: str | None = None) -> None:
        del self._jobs[run_id]
        before = row = self.rows.get(run_id)
        with suppress(OSError):
            row = next(iter(read_runs(self.folder, run_id)), None)
        if row:
            self.rows[run_id] = row
        if row and row != before and row.status != Status.RUNNING:
            outcome = Outcome(Status(row.status), row.reason or "")
            self._orders += self.schedule.turn_ended(run_id, outcome, row.epochs, row.steps)
            self.view.note(ending_text(row, self.folder))
        else:
            cause = failure or "its worker ended without a result"
            self._orders += self.schedule.worker_lost(run_id, cause, has_written=row != before)

    def _record(self, order: orders.Record) -> None:
        row = self.rows.get(order.run_id, self.planned[order.run_id].row)
        self.rows[row.run_id] = row.ended(order.outcome)
        if not self.interruption.claim_lost.is_set():
            try:
                RowWriter(self.folder, row).end(order.outcome)
            except OSError as error:
                warn(f"the end of run {row.run_id} wasn't recorded: {error}")
        self.view.note(ending_text(self.rows[row.run_id], self.folder))

    def _look_around(self, now: float) -> None:
        activities = ray.get(self._coordinator.activities.remote())
        for run_id in activities.keys() & self._jobs.keys():
            self._orders += self.schedule.worker_began(run_id)
        if reason := self.interruption.reason:
            if stops := self.schedule.signalled(reason):
                self.view.note(f"Stopping ({reason}). The same command continues the sweep.")
            self._orders += stops
        self._orders += self.schedule.time_passed(now)
        if now >= self._next_count:
            self._next_count = now + COUNT_SECONDS
            self._count_runs(now)
            if self.runtime.address:
                self._count_nodes()
                self._waiting.update({k: j for k, j in self._jobs.items() if k not in activities})
        self._activities = activities
        self._show()

    def _count_runs(self, now: float) -> None:
        runs = self.schedule.runs.values()
        left = [self.planned[run.id] for run in runs if run.state is not State.ENDED]
        ended, left = len(runs) - len(left), left + (self.search.unproposed if self.search else [])
        seconds = min(self._estimate.seconds(left, self.slots.at_once), self.deadline - now)
        self._progress = replace(
            self._progress, ended=ended, runs=ended + len(left), seconds=seconds
        )

    def _count_nodes(self) -> None:
        self.slots.recount(self.runtime.capacity())
        if self.slots.at_once > self.schedule.places:
            self.view.note(f"The cluster has grown: {self.slots.at_once} run(s) at a time.")
        self._orders += self.schedule.places_changed(self.slots.at_once)

    def _show(self) -> None:
        turns = [
            Turn.of(job.row, self._activities.get(key, "starting"), self._standings.get(key))
            for key, job in self._jobs.items()
        ]
        self.view.show(replace(self._progress, turns=turns))
