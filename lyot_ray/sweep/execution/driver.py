"""The Tune driver: it runs the due runs as trials, and sees that each ends with a true row."""

import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler, TrialScheduler

from lyot_ray.analysis.labels import config_label
from lyot_ray.records import Outcome, Status
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location
from lyot_ray.store.reading import read_runs
from lyot_ray.store.row_writer import RowWriter
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.algorithms import Algorithms
from lyot_ray.sweep.cluster.shared_storage import check_nodes_share
from lyot_ray.sweep.execution.coordinator import Coordinator
from lyot_ray.sweep.execution.interrupts import Interruption
from lyot_ray.sweep.execution.job import Job
from lyot_ray.sweep.execution.proposals import PointSearch, Proposals
from lyot_ray.sweep.execution.runtime import Runtime
from lyot_ray.sweep.execution.slots import Slots
from lyot_ray.sweep.execution.waiting import Waiting
from lyot_ray.sweep.packing import PACKED_NAME
from lyot_ray.sweep.plan import PlannedRun
from lyot_ray.sweep.sharing.queue import RunQueue, Siblings
from lyot_ray.sweep.stopping.pruning import ProgressScheduler, task_key
from lyot_ray.sweep.stopping.schedulers import Cooperative
from lyot_ray.sweep.view import View

HEAD_NODE = "node:__internal_head__"
GRACE_SECONDS = 45.0
"""How long workers get to close their files after an interruption."""

CLUSTER_POLL_SECONDS = 5.0
TRIAL_RESTARTS = 3
"""A run's own errors don't fail its trial, so this is for faults of Ray's processes."""


@dataclass(eq=False)
class Driver(tune.Callback):
    folder: SweepFolder
    runtime: Runtime
    slots: Slots
    view: View
    interruption: Interruption
    algorithms: Algorithms
    ended: list[RunRow] = field(default_factory=list, init=False)
    untried: list[RunRow] = field(default_factory=list, init=False)
    """The runs that weren't started, as they would have failed like others."""

    def __post_init__(self) -> None:
        self.on_cluster = self.runtime.address is not None
        self.coordinator_name = f"lyot-coordinator-{uuid.uuid4().hex}"
        self.active: dict[str, Job] = {}
        self.search: PointSearch | None = None
        self._stored: dict[str, RunRow] = {}
        self._waiting = Waiting(self.view.note)
        self._epochs: dict[str, int] = {}
        self._marker: str | None = None
        self._warnings: set[str] = set()
        self._stopping_since: float | None = None
        self._next_poll = 0.0

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks for a restore that we never ask for

    def run(self, due: Sequence[PlannedRun], stored: dict[str, RunRow]) -> None:
        self._stored = stored
        self.queue = RunQueue(stored.values(), share=self.algorithms.planner.choices.share)
        self.queue.add(due)
        for run in due:
            self.view.queued(run.row)
        self._connect()
        if self.algorithms.points_left:
            self.search = PointSearch(self.algorithms, self.view.note, list(stored.values()))
        # A trial only waits for its workers. If it held a CPU, they might never get one.
        # It stays on the head, since a worker node may be taken away.
        place = tune.PlacementGroupFactory([{"memory": 1 << 20, HEAD_NODE: 0.001}])
        tuner = tune.Tuner(
            tune.with_resources(_trial, place),
            tune_config=tune.TuneConfig(
                search_alg=Proposals(self.queue, self._admit, self._has_room, self.search),
                scheduler=Cooperative(self._scheduler(), self._prune),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=self.scratch.path,
                storage_filesystem=self.scratch.filesystem,
                failure_config=tune.FailureConfig(TRIAL_RESTARTS),
                callbacks=[self],
                verbose=0,
            ),
        )
        with self.interruption.listening():
            tuner.fit()

    def settle_all(self, outcome: Outcome) -> None:
        """For trials that Tune never finished. Call it when their workers are gone."""
        for run_id in list(self.active):
            self._settle(run_id, outcome)

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if reason := self.interruption.reason:
            if self._stopping_since is None:
                self._stopping_since = time.monotonic()
                self.view.note(f"Stopping ({reason}). The same command continues the sweep.")
                self.coordinator.stop_all.remote(Outcome(Status.INTERRUPTED, reason))
            unplaced = self.on_cluster and not ray.get(self.coordinator.placed.remote())
            waited = time.monotonic() - self._stopping_since
            if self.active and waited > GRACE_SECONDS / (3 if unplaced else 1):
                raise KeyboardInterrupt
        elif self.on_cluster and time.monotonic() > self._next_poll:
            self._watch_cluster()

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.view.started(self.active[trial.config["run_id"]].row)

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        if "followers" in result:
            self.queue.release(trial.config["run_id"], still_following=result["followers"].split())
        if "epoch" in result:
            self._epochs[trial.config["run_id"]] = result["epoch"]
            self.view.reported(self.active[trial.config["run_id"]].row, result)
            for warning in set(result["warnings"].splitlines()) - self._warnings:
                self._warnings.add(warning)
                self.view.note(f"warning: {warning}")

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        failure, job = trial.last_result.get("failure"), self.active[trial.config["run_id"]]
        if not trial.last_result.get("unplaced"):
            return self._trial_ended(trial, failure)
        self._trial_ended(trial, failure + self._waiting.reason())
        if self.search:
            self.search.left = 0
        asks = self.slots.capacity.worker_resources
        self._give_up(
            lambda run: (asks(run.config), run.config.workers) == (job.resources, job.workers),
            "No node came",
        )

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        error = trial.get_error() or "its trial's process died, or couldn't start"
        self._trial_ended(trial, str(error).strip().splitlines()[-1])

    def _connect(self) -> None:
        """Start Ray and the coordinator."""
        self.scratch = Location(str(self.runtime.connect(self.slots.private_node())))
        on_head = ray.remote(num_cpus=0, resources={HEAD_NODE: 0.001})
        self.coordinator: Any = (
            on_head(Coordinator).options(name=self.coordinator_name).remote(self.slots.turns)
        )
        if self.on_cluster:
            self.scratch = self.folder.temporary / "ray"
            self._marker = check_nodes_share(self.folder, self.slots.capacity)

    def _has_room(self) -> bool:
        return len(self.active) < self.slots.trials

    def _scheduler(self) -> TrialScheduler:
        if not self.algorithms.planner.choices.early_stop:
            return FIFOScheduler()
        stored = self._stored.values()
        return self.algorithms.scheduler or ProgressScheduler.remembering(self.folder, stored)

    def _admit(self, run: PlannedRun, siblings: Siblings | None) -> dict[str, Any] | None:
        if self.interruption.reason:
            return None
        self.coordinator.line_up.remote(run.row.run_id)
        followers = (
            [self.queue.waiting[row.run_id] for row in siblings.followers] if siblings else []
        )
        is_built_in = all(each.config.is_built_in() for each in (run, *followers))
        is_users = not run.config.is_built_in() and self.runtime.space_file.name != PACKED_NAME
        job = self.active[run.row.run_id] = Job(
            folder=self.folder,
            row=replace(run.row, space_file=str(self.runtime.space_file) if is_users else None),
            space_file=None if is_built_in else self.runtime.space_file.name,
            shipped_files=self.runtime.shipped,
            workers=run.config.workers,
            resources=self.slots.capacity.worker_resources(run.config),
            coordinator_name=self.coordinator_name,
            scratch=self.scratch,
            wait_seconds=self.runtime.wait_seconds,
            marker=self._marker,
            siblings=siblings,
        )
        self.view.queued(run.row)
        if self.search:  # its runs weren't in the plan
            self._write_queue()
        return {"run_id": run.row.run_id, "task": task_key(run.row), "job": job.packed()}

    def _write_queue(self) -> None:
        started = (self._stored.get(run_id, job.row) for run_id, job in self.active.items())
        waiting = (each.waiting_row(self._stored) for each in self.queue.waiting.values())
        with suppress(OSError):
            self.folder.write_queue([*started, *waiting])

    def _prune(self, run_id: str, reason: str) -> None:
        self.coordinator.stop.remote(run_id, Outcome(Status.PRUNED, reason))

    def _trial_ended(self, trial: Any, failure: str | None) -> None:
        run_id, coordinator = trial.config["run_id"], self.coordinator
        coordinator.leave.remote(run_id)
        outcome = ray.get(coordinator.stop_request.remote(run_id))
        if outcome is None or outcome.status is Status.PRUNED:
            outcome = Outcome(Status.FAILED, failure or "its worker ended without a result")
        self._settle(run_id, outcome)

    def _settle(self, run_id: str, outcome: Outcome) -> None:
        """Give the run this outcome, unless its worker recorded one."""
        job = self.active.pop(run_id)
        self.queue.release(run_id)
        row = job.row
        with suppress(OSError):
            row = next(iter(read_runs(job.folder, run_id)), row)
        # A row from an earlier command stands, unless this one tried to extend it and failed.
        untouched = row == self._stored.get(run_id)
        if row.status == Status.RUNNING or (untouched and outcome.status is Status.FAILED):
            row = self._record_ending(row, outcome)
        self.ended.append(row)
        self.view.ended(row)
        if self.search:
            self.search.run_ended(row)
        if row.status == Status.FAILED:
            with suppress(OSError):
                if (log := self.folder.error_log(run_id)).exists():
                    self.view.note(f"Its traceback is in {log}")
            error = row.config_id, row.status, row.reason
            alike = [r for r in self.ended if (r.config_id, r.status, r.reason) == error]
            if len(alike) > 1 and not self.interruption.reason:
                self._stop_other_seeds(alike)

    def _stop_other_seeds(self, failed: Sequence[RunRow]) -> None:
        """A seed that has trained past their error goes on."""
        config_id, seeds = failed[0].config_id, " and ".join(str(row.seed) for row in failed[:2])
        reason = f"seeds {seeds} failed with the same error"
        for run_id, job in self.active.items():
            is_past = self._epochs.get(run_id, 0) > max(row.epochs for row in failed)
            if job.row.config_id == config_id and not is_past:
                self.coordinator.stop.remote(run_id, Outcome(Status.INTERRUPTED, reason))
        why = f"In {config_label(failed[0])}, {reason}"
        self._give_up(lambda run: run.row.config_id == config_id, why)

    def _give_up(self, would_fail: Callable[[PlannedRun], bool], why: str) -> None:
        dropped = [run.row for run in self.queue.drop(would_fail)]
        for row in dropped:
            self.view.dropped(row)
            if self.search:
                self.search.run_ended(row)
        if dropped:
            self.untried += dropped
            self._write_queue()
            self.view.note(f"{why}, so {len(dropped)} more run(s) aren't started.")

    def _record_ending(self, row: RunRow, outcome: Outcome) -> RunRow:
        if not self.interruption.claim_lost.is_set():
            try:
                RowWriter(self.folder, row).end(outcome)
            except OSError as error:
                self.view.note(f"warning: the end of run {row.run_id} wasn't recorded: {error}")
        return row.ended(outcome)

    def _watch_cluster(self) -> None:
        self._next_poll, before = time.monotonic() + CLUSTER_POLL_SECONDS, self.slots.at_once
        self.slots.recount(self.runtime.capacity())
        if self.slots.at_once > before:
            self.view.note(f"The cluster has grown: {self.slots.at_once} run(s) at a time.")
        placed = ray.get(self.coordinator.placed.remote())
        self._waiting.update({run: job for run, job in self.active.items() if run not in placed})


def _trial(config: dict[str, Any]) -> dict[str, Any]:
    # It loads torch, which the driver can do without.
    from lyot_ray.sweep.execution.trial import run_trial

    return run_trial(config)
