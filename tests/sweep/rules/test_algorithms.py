"""Tune's schedulers and searchers, with no Ray."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from helpers import TINY, stored_run, tiny
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import ConcurrencyLimiter, Repeater
from ray.tune.search.optuna import OptunaSearch

from lyot_ray import InputError, SearchSpace
from lyot_ray.records import EpochRecord, Score
from lyot_ray.sweep.planning.plan import Choices, Planner
from lyot_ray.sweep.rules.reports import REPORT
from lyot_ray.sweep.rules.schedulers import Cooperative, checked_scheduler
from lyot_ray.sweep.rules.search import Search, final_value


def verdicts(inner, *turns, may_stop=True):
    """Each turn is a new trial, with a run's scores by epoch."""
    pruned = {}
    scheduler = Cooperative(checked_scheduler(inner, [tiny()]), pruned.__setitem__)
    for number, (run_id, scores) in enumerate(turns):
        trial = SimpleNamespace(trial_id=number, config={"run_id": run_id, "may_stop": may_stop})
        epochs = [{"epoch": e, "eval/acc": v, "train_seconds": 0} for e, v in enumerate(scores, 1)]
        scheduler.on_trial_add(None, trial)
        scheduler.on_trial_result(None, trial, {REPORT: SimpleNamespace(to_judge=epochs)})
    return {run_id: outcome.reason for run_id, outcome in pruned.items()}


def test_a_scheduler_judges_each_epoch_once_and_sees_one_trial_for_all_turns():
    asha = ASHAScheduler(grace_period=2, reduction_factor=2)
    turns = ("a", [0.5] * 2), ("a", [0.0, 0.0, 0.5]), ("b", [0.1, 0.1, 0.9])
    assert verdicts(asha, *turns) == {"b": "AsyncHyperBandScheduler judged eval/acc 0.1 too poor"}
    assert len(asha._trial_info) == 2
    assert not verdicts(ASHAScheduler(), *turns, may_stop=False)


@pytest.mark.parametrize("asha", [ASHAScheduler(grace_period=3, brackets=2), "asynchyperband"])
def test_ashas_default_limit_ends_no_run(asha):
    assert not verdicts(asha, ("a", [0.5] * 500))


def test_asha_judges_late_epochs_too_and_keeps_a_limit_that_it_was_given():
    late = ("a", [0.5] * 500), ("b", [0.6] * 200 + [0.1] * 300)
    assert list(verdicts(ASHAScheduler(), *late)) == ["b"]
    assert "at its max_t, 120" in verdicts(ASHAScheduler(max_t=120), late[0])["a"]


def search_by(searcher, folder):
    base = {**TINY, "optimizer.lr": tune.loguniform(1e-4, 1e-2)}
    space = SearchSpace(base=base, searcher=searcher, samples=3)
    return Search(Planner(space, Choices(), "laptop", "sweep"), folder, {})


def test_a_limited_searcher_waits_for_a_score_and_gets_it(folder):
    search = search_by(ConcurrencyLimiter(optuna := OptunaSearch(seed=0), 2), folder)
    (first,), (_,), none = (search.next_runs() for _ in range(3))
    assert (none, len(search.unproposed)) == ([], 1)
    folder.write_metrics(first.row.run_id, [EpochRecord(1, 3, 0, {"eval/acc": Score(0.7)})])
    search.run_ended(replace(first.row, status="exhausted", epochs=1))
    assert optuna._ot_study.best_value == 0.7
    assert [len(search.next_runs()) for _ in range(2)] == [1, 0]


def test_a_limiter_hides_no_searcher_that_cant_work(folder):
    with pytest.raises(InputError, match="Repeater can't work"):
        search_by(ConcurrencyLimiter(Repeater(OptunaSearch(), 2), 2), folder)


@pytest.mark.parametrize(("status", "cost"), [("solved", 500), ("pruned", 4000)])
def test_a_searcher_charges_an_unsolved_run_its_budget(folder, status, cost):
    row = stored_run(folder, "a", 0, 0.5, status=status, epochs=5, steps=500)
    folder.write_metrics(row.run_id, [EpochRecord(5, 500, 0, {"eval/acc": Score(0.5)})])
    assert final_value(folder, row, "step") == cost
