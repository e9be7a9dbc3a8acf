"""The Tune driver: it runs the due runs as trials, and sees that each ends with a true row."""

import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from lyot_ray.analysis.labels import config_label
from lyot_ray.errors import warn
from lyot_ray.records import Outcome, Status
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location
from lyot_ray.store.queue import enqueue
from lyot_ray.store.reading import read_runs
from lyot_ray.store.row_writer import RowWriter
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.execution.cluster.shared_storage import check_nodes_share
from lyot_ray.sweep.execution.coordinator import Coordinator, is_called_off
from lyot_ray.sweep.execution.interrupts import Interruption
from lyot_ray.sweep.execution.job import Job
from lyot_ray.sweep.execution.proposals import PointSearch, Proposals
from lyot_ray.sweep.execution.runtime import Runtime
from lyot_ray.sweep.execution.view import View
from lyot_ray.sweep.execution.waiting import Waiting
from lyot_ray.sweep.planning.estimate import Estimate
from lyot_ray.sweep.planning.plan import PlannedRun
from lyot_ray.sweep.planning.slots import Slots
from lyot_ray.sweep.rules.algorithms import Algorithms
from lyot_ray.sweep.rules.queue import RunQueue
from lyot_ray.sweep.rules.schedulers import TrendScheduler
from lyot_ray.sweep.rules.turns import TIME_IS_UP, Turns

HEAD_NODE = "node:__internal_head__"
GRACE_SECONDS = 45.0
"""How long workers get to close their files after an interruption."""

CLUSTER_POLL_SECONDS, ESTIMATE_SECONDS = 5.0, 2.0
TRIAL_RESTARTS = 3
"""A run's own errors don't fail its trial, so this is for faults of Ray's processes."""


class StoppedWaiting(BaseException):
    """Leaves Tune at once. For an `Exception`, it would wait for its trials."""


@dataclass(eq=False)
class Driver(tune.Callback):
    folder: SweepFolder
    runtime: Runtime
    slots: Slots
    view: View
    interruption: Interruption
    algorithms: Algorithms
    deadline: float
    """When training must end, by `time.monotonic`."""
    ended: dict[str, RunRow] = field(default_factory=dict, init=False)
    """Each run's row after its last turn."""
    untried: list[RunRow] = field(default_factory=list, init=False)
    """The runs that weren't started, as they would have failed like others."""

    def __post_init__(self) -> None:
        self.on_cluster = self.runtime.address is not None
        self.coordinator_name = f"lyot-coordinator-{uuid.uuid4().hex}"
        self.active: dict[str, Job] = {}
        self.search: PointSearch | None = None
        self._waiting = Waiting(self.view.note)
        self._epochs: dict[str, int] = {}
        self._failing_configs: set[str] = set()
        self._marker: str | None = None
        self._stopping_since: float | None = None
        self._next_poll = self._next_estimate = 0.0

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks for a restore that we never ask for

    def run(
        self, due: Sequence[PlannedRun], stopped: Sequence[PlannedRun], stored: dict[str, RunRow]
    ) -> None:
        """The `stopped` runs get any time that the others leave before the deadline."""
        choices = self.algorithms.planner.choices
        self.queue, self.estimate = RunQueue(stored.values(), share=choices.share), Estimate(stored)
        self.queue.add(due)
        for run in due:
            self.view.queued(run.row)
        self._connect()
        self.turns = Turns(self.queue, stored, lambda: self.slots.at_once, self.deadline, stopped)
        stop, spare = self.coordinator.stop.remote, self.coordinator.spare.remote
        inner = self.algorithms.scheduler or FIFOScheduler()
        self.scheduler = TrendScheduler(inner, self.turns, stop, spare)
        if self.algorithms.points_left:
            self.search = PointSearch(self.algorithms, self.view.note, list(stored.values()))
        # A trial only waits for its workers. If it held a CPU, they might never get one.
        # It stays on the head, since a worker node may be taken away.
        place = tune.PlacementGroupFactory([{"memory": 1 << 20, HEAD_NODE: 0.001}])
        tuner = tune.Tuner(
            tune.with_resources(_trial, place),
            tune_config=tune.TuneConfig(
                search_alg=Proposals(self._propose),
                scheduler=self.scheduler,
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
        with self.interruption.listening(), suppress(StoppedWaiting):  # Ray took the handler
            tuner.fit()

    def settle_all(self, outcome: Outcome) -> None:
        """For trials that Tune never finished. Call it when their workers are gone."""
        for run_id in list(self.active):
            self._settle(run_id, outcome)

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if self.interruption.reason or self.turns.seconds_left <= 0:
            return self._stop_all()
        if self.turns.is_closing:
            self._call_off(self.turns.take_back_unbegun())
        if self.on_cluster and time.monotonic() > self._next_poll:
            self._watch_cluster()
        if time.monotonic() > self._next_estimate:
            self._show_estimate()

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.view.started(self.active[trial.config["run_id"]].row)

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        if "step" not in result:  # the trial's own last word
            return
        row = self.active[trial.config["run_id"]].row
        self.queue.release(row.run_id, still_following=result["followers"].split())
        # The first epoch's time includes any warm-up.
        seconds = result["epoch_seconds"] if result.get("epoch", 0) > 1 else None
        self.estimate.trained(row, result["step"], seconds)
        if "epoch" in result:
            self._epochs[row.run_id] = result["epoch"]
            self.view.reported(row, result)
        for warning in result["warnings"].splitlines():
            warn(warning)

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        def needs(run: PlannedRun) -> object:
            return self.slots.capacity.worker_resources(run.config), run.config.workers

        ended = self.turns.active[trial.config["run_id"]].run
        self._trial_ended(trial, trial.last_result.get("failure"))
        if trial.last_result.get("unplaced"):
            if self.search:
                self.search.left = 0
            self._give_up(lambda run: needs(run) == needs(ended), "No node came")

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        error = trial.get_error() or "its trial's process died, or couldn't start"
        self._trial_ended(trial, str(error).strip().splitlines()[-1])

    def _connect(self) -> None:
        """Start Ray and the coordinator."""
        self.scratch = Location(str(self.runtime.connect(self.slots.capacity.nodes[0])))
        on_head = ray.remote(num_cpus=0, resources={HEAD_NODE: 0.001})
        self.coordinator: Any = on_head(Coordinator).options(name=self.coordinator_name).remote()
        if self.on_cluster:
            self.scratch = self.folder.temporary / "ray"
            self._marker = check_nodes_share(self.folder, self.slots.capacity)

    def _stop_all(self) -> None:
        reason = self.interruption.reason
        if self._stopping_since is None:
            self._stopping_since = time.monotonic()
            if reason:
                self.view.note(f"Stopping ({reason}). The same command continues the sweep.")
            self._call_off(self.active)
        has_begun = any(turn.ends_at is not None for turn in self.turns.active.values())
        has_workers = has_begun or ray.get(self.coordinator.placed.remote())
        if self.active and (
            not has_workers or time.monotonic() > self._stopping_since + GRACE_SECONDS
        ):
            raise StoppedWaiting

    def _call_off(self, run_ids: Iterable[str]) -> None:
        reason = self.interruption.reason
        for run_id in run_ids:
            turn = self.turns.active[run_id]
            request = replace(turn.ending(reason or TIME_IS_UP), at_once=True)
            # A run in spare time had a final score, and is left with one.
            if reason and (not turn.stopped_as or self.interruption.claim_lost.is_set()):
                request = Outcome(Status.INTERRUPTED, reason)
            self.coordinator.stop.remote(run_id, request)

    def _show_estimate(self) -> None:
        self._next_estimate = time.monotonic() + ESTIMATE_SECONDS
        unproposed = self.search.left * len(self.algorithms.planner.seeds) if self.search else 0
        runs = [*self.turns.unfinished(), *[self.algorithms.example] * unproposed]
        seconds = self.estimate.seconds(runs, self.slots.at_once)
        self.view.estimated(seconds, self.turns.seconds_left)

    def _propose(self) -> Any:
        if self.interruption.reason or self.turns.is_closing:
            return Searcher.FINISHED
        if len(self.active) >= self.slots.at_once:
            return None
        if self.search and not self.queue.has_ready():
            self.queue.add(self.search.next_runs())
        if run := self.turns.next_run():
            return self._admit(run)
        return None if self.active or (self.search and self.search.left) else Searcher.FINISHED

    def _admit(self, run: PlannedRun) -> dict[str, Any]:
        siblings = self.queue.take(run)
        self.coordinator.new_turn.remote(run.row.run_id)
        file = self.runtime.classes.file if run.config.own_parts() else None
        job = self.active[run.row.run_id] = Job(
            folder=self.folder,
            row=replace(run.row, space_file=str(file) if file else None),
            shipped_files=self.runtime.shipped,
            workers=run.config.workers,
            resources=self.slots.resources(run.config, (j.resources for j in self.active.values())),
            coordinator_name=self.coordinator_name,
            scratch=self.scratch,
            wait_seconds=self.runtime.wait_seconds,
            on_cluster=self.on_cluster,
            marker=self._marker,
            siblings=siblings,
        )
        self.view.queued(run.row)
        if self.search:  # its runs weren't in the plan
            self._write_queue()
        return {"run_id": run.row.run_id, "job": job.packed()}

    def _write_queue(self) -> None:
        runs = self.turns.unfinished()
        with suppress(OSError):
            enqueue(self.folder, [run.waiting_row(self.turns.rows) for run in runs])

    def _trial_ended(self, trial: Any, failure: str | None) -> None:
        run_id, coordinator = trial.config["run_id"], self.coordinator
        coordinator.leave.remote(run_id)
        outcome = ray.get(coordinator.stop_request.remote(run_id))
        if not is_called_off(outcome):
            outcome = Outcome(Status.FAILED, failure or "its worker ended without a result")
        elif outcome.status is not Status.FAILED:  # any other ending is the worker's to record
            outcome = Outcome(Status.INTERRUPTED, outcome.reason)
        self._settle(run_id, outcome)

    def _settle(self, run_id: str, outcome: Outcome) -> None:
        """Give the run this outcome, unless its worker recorded one."""
        job = self.active.pop(run_id)
        self.queue.release(run_id)
        row = job.row
        with suppress(OSError):
            row = next(iter(read_runs(job.folder, run_id)), row)
        # A turn that was called off before it began leaves the run as it was.
        is_untouched = row in (job.row, self.turns.rows.get(run_id))
        if is_untouched and outcome.status is not Status.FAILED:
            del self.turns.active[run_id]
            if row.config_id in self._failing_configs:
                self.untried.append(row)
            if self.search:
                self.search.run_ended(row)
            return self.view.dropped(row)
        if is_untouched or row.status == Status.RUNNING:
            row = self._record_ending(row, outcome)
        self.ended[run_id] = row
        self.turns.ended(row)
        self.view.ended(row)
        if row.status != Status.PAUSED:
            self.scheduler.run_ended(run_id)
            if self.search:
                self.search.run_ended(row)
        if row.status == Status.FAILED:
            with suppress(OSError):
                if (log := self.folder.error_log(run_id)).exists():
                    self.view.note(f"Its traceback is in {log}")
            error = row.config_id, row.status, row.reason
            alike = [r for r in self.ended.values() if (r.config_id, r.status, r.reason) == error]
            if len(alike) > 1 and not self.interruption.reason:
                self._stop_other_seeds(alike)

    def _stop_other_seeds(self, failed: Sequence[RunRow]) -> None:
        """A seed that has trained past their error goes on."""
        config_id, seeds = failed[0].config_id, " and ".join(str(row.seed) for row in failed[:2])
        reason = f"seeds {seeds} failed with the same error"
        self._failing_configs.add(config_id)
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
            self.view.note(f"{why}, so no more such runs are started.")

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
