"""Who waits for whom, and what a scheduler hears of the epochs that a run took."""

import json
from types import SimpleNamespace

from helpers import TINY
from ray.tune.schedulers import ASHAScheduler

from lyot_ray import SearchSpace
from lyot_ray.sweep.planning.plan import Choices, Planner
from lyot_ray.sweep.rules.queue import RunQueue
from lyot_ray.sweep.rules.schedulers import Cooperative

ARMS = {
    **{f"pace {pace}": {"staging.epochs_per_stage": pace} for pace in (1, 2, 3)},
    "other loss": {"loss": "set"},
}


def queue_of(share):
    runs = Planner(SearchSpace(base=TINY, arms=ARMS), Choices(), "laptop", "sweep").plan()
    queue = RunQueue([], share=share)
    queue.add(runs)
    return queue, {run.row.arm: run.row.run_id for run in runs}


def take(queue):
    siblings = queue.take(run := next(queue.ready()))
    return run.row.arm, siblings and [row.arm for row in siblings.followers]


def test_other_work_goes_ahead_of_the_runs_that_follow():
    queue, ids = queue_of(share=True)
    assert take(queue) == ("pace 1", ["pace 2", "pace 3"])
    assert take(queue) == ("other loss", [])
    assert not queue.has_ready()
    queue.release(ids["other loss"])
    assert not queue.has_ready()
    queue.release(ids["pace 1"], still_following=[ids["pace 2"]])
    assert take(queue) == ("pace 3", [])
    queue.release(ids["pace 1"])
    assert take(queue) == ("pace 2", [])
    assert not queue.waiting


def test_without_sharing_nothing_waits():
    queue, _ = queue_of(share=False)
    assert [take(queue) for _ in ARMS] == [(arm, None) for arm in ARMS]


def test_a_scheduler_judges_the_epochs_that_a_run_took():
    pruned = []
    asha = ASHAScheduler(metric="eval/acc", mode="max", grace_period=2, reduction_factor=2)
    scheduler = Cooperative(asha, lambda run_id, reason: pruned.append(run_id))
    for run_id, values in {"leader": [0.5, 0.5, 0.5], "follower": [0.1, 0.1, 0.9]}.items():
        trial = SimpleNamespace(trial_id=run_id, config={"run_id": run_id})
        history = [{"epoch": e, "eval/acc": v, "train_seconds": 0} for e, v in enumerate(values, 1)]
        scheduler.on_trial_add(None, trial)
        scheduler.on_trial_result(None, trial, {"history": json.dumps(history)})
    assert pruned == ["follower"]
