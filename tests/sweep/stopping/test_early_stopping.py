"""Pruning and stalling, on made-up curves and on the recorded ones."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from helpers import ROOT, TINY, folder_at, tiny

import lyot_ray
from lyot_ray.config.resolve import resolve
from lyot_ray.records import EpochRecord, Score
from lyot_ray.sweep.rows import new_row
from lyot_ray.sweep.stopping.pruning import ProgressScheduler, task_key
from lyot_ray.sweep.stopping.replay import RULES, Curve, replay, unpruned_curves
from lyot_ray.sweep.stopping.stalling import stalls


def curve(name, coverages, settings=None):
    history = [
        EpochRecord(e, 100 * e, 0, {"eval/coverage": Score(value), "eval/acc": Score(0.02)})
        for e, value in enumerate(coverages, 1)
    ]
    row = new_row(tiny(settings or {}), "sweep", name, {})
    return Curve(replace(row, run_id=name), history)


def epochs_trained(*curves, rule="default"):
    return {name: step // 100 for name, step in replay(curves, RULES[rule], at_once=2).items()}


CLIMB = [0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
STUCK = [0.2] * 100


def test_a_flat_run_is_pruned_only_behind_a_peer_on_the_same_task():
    stuck = curve("stuck", STUCK)
    assert epochs_trained(stuck, curve("peer", CLIMB)) == {"stuck": 8, "peer": 8}
    assert epochs_trained(stuck, curve("peer", STUCK)) == {"stuck": 100, "peer": 100}
    assert epochs_trained(stuck, curve("peer", CLIMB, {"task.length": 1}))["stuck"] == 100


def test_a_slow_run_that_keeps_climbing_is_left_alone():
    slow = curve("slow", [0.2 + epoch / 100 for epoch in range(70)])
    assert epochs_trained(slow, curve("peer", CLIMB))["slow"] == 70


def test_dozens_of_epochs_at_chance_stop_nothing():
    early, late = curve("early", [0] * 40 + CLIMB), curve("late", [0] * 130 + CLIMB)
    assert epochs_trained(early, late) == {"early": 48, "late": 138}
    assert epochs_trained(curve("alone", [0] * 500)) == {"alone": 500}


def test_a_run_stalls_at_three_times_the_steps_of_its_last_improvement():
    assert epochs_trained(curve("alone", CLIMB + [0.9] * 100)) == {"alone": 24}


def staged(name, stages, accuracies, curriculum="ring", coverage=0.05, stage_acc=0.5, **row):
    """A run with two stages before the answer. A score is one value, or one for each epoch."""
    ceilings = {"ring": (0.5, 1), "path": (1, 0)}[curriculum]
    history = []
    for index, stage in enumerate(stages):
        answer, covered, hit = (
            each[index] if isinstance(each, list) else each
            for each in (accuracies, coverage, stage_acc)
        )
        scores = {"eval/acc": Score(answer)}
        for s in range(2):
            scores[f"stage{s}/acc"] = Score(hit, 1000, 0.05, ceilings[0])
            scores[f"stage{s}/set_acc"] = Score(1, 1000, 0.1, 1)
            scores[f"stage{s}/coverage"] = Score(covered, 1000, 0, ceilings[1])
        history.append(EpochRecord(index + 1, 100 * (index + 1), stage, scores))
    return Curve(replace(curve(name, []).row, **row), history)


def test_a_path_run_is_judged_by_its_accuracy_and_not_by_coverage():
    rising, peer = [0.1 + epoch / 100 for epoch in range(60)], curve("peer", CLIMB)
    learning = staged("learning", [0] * 60, 0, "path", coverage=0, stage_acc=rising)
    drifting = staged("drifting", [0] * 60, 0, "path", coverage=rising, stage_acc=0.3)
    assert epochs_trained(peer, learning)["learning"] == 60
    assert epochs_trained(peer, drifting)["drifting"] == 10


@pytest.mark.parametrize(
    ("stages", "accuracy", "profile", "epochs"),
    [
        ([0] * 15 + [1] * 14 + [2] * 31, 0.75, "scratch", 38),
        ([0] * 15 + [1] * 14 + [2] * 31, 0.5, "scratch", 38),
        ([0] * 15 + [1] * 14 + [2] * 31, 0.95, "scratch", 60),  # it is nearly there
        ([0] * 29 + [1] * 31, 0.75, "scratch", 60),  # a stage is still to come
        ([2] * 60, 0.5, "scratch", 60),  # it has no curriculum, and hasn't begun
        ([0] * 15 + [1] * 14 + [2] * 31, 0.75, "card", 60),
    ],
)
def test_scratch_soon_ends_a_run_that_its_curriculum_left_far_short(
    stages, accuracy, profile, epochs
):
    assert epochs_trained(staged("run", stages, accuracy, profile=profile)) == {"run": epochs}


def test_a_run_at_the_last_stage_gets_time_to_name_a_candidate():
    run = staged("run", [0] * 12 + [1] * 11 + [2] * 37, [0.05] * 40 + [0.5] * 20, profile="scratch")
    for record in run.history:
        record.scores["eval/no_candidate"] = Score(0.9 if record.epoch <= 40 else 0)
    assert epochs_trained(run) == {"run": 50}


def test_the_trainer_records_a_stall_and_can_go_on_from_it(monkeypatch):
    monkeypatch.setattr("lyot_ray.sweep.stopping.progress.NEAR_CHANCE", -1)
    monkeypatch.setattr("lyot_ray.sweep.stopping.progress.FLOORS", {"stage0/set_acc": 0.0})
    settings = {**TINY, "max_epochs": 30, "optimizer.lr": 0.02}
    row = lyot_ray.train({**settings, "stall": {"epochs": 2, "factor": 1, "gain": 0.02}})
    assert (row.status, row.test_n) == ("stalled", 50)
    assert lyot_ray.train({**settings, "stall": None}).epochs == 30


def test_the_scheduler_remembers_the_runs_of_earlier_commands():
    folder, peer, stuck = folder_at("results"), curve("peer", CLIMB), curve("stuck", STUCK[:7])
    for each in (peer, stuck):
        folder.write_metrics(each.row.run_id, each.history)
    scheduler = ProgressScheduler.remembering(folder, [peer.row, stuck.row])
    trial = SimpleNamespace(config={"run_id": "stuck", "task": task_key(stuck.row)})
    result = {"step": 800, "stage": 0, "progress/taught": 0.2}
    assert scheduler.on_trial_result(None, trial, result) == scheduler.STOP
    assert "no progress since step 100" in scheduler.reasons["stuck"]


@pytest.mark.parametrize("sweep", ["star2x5-scratch-unpruned", "star2x5-unpruned"])
def test_on_recorded_curves_it_saves_a_quarter_and_asha_kills_winners(lyot, sweep):
    found = lyot(
        "replay", "--sweep", sweep, "--results", ROOT / "results", "--format", "json"
    ).json()
    default, asha = ([r for r in found if r["rule"] == rule] for rule in ("default", "ASHA"))
    assert [row["seed"] for row in default] == ["0", "1", "2", "all"]
    assert all(row["winners_stopped"] == 0 for row in default)
    assert default[-1]["saved"] >= 0.25
    assert asha[-1]["winners_stopped"] > 0


@pytest.mark.parametrize(
    ("sweep", "lost"),
    [
        ("star2x5-scratch", {"s2x5r-uniform": 2200}),
        ("star2x5-scratch-long", {"s2x5r-adaptive": 5300}),
    ],
)
def test_only_the_rule_for_a_finished_curriculum_stops_slow_climbers(sweep, lost):
    winners = [c for c in unpruned_curves(folder_at(ROOT / "results", sweep)) if c.wins]
    assert {c.row.arm: c.stalling_step for c in winners if c.stalling_step} == lost
    for profile in ("scratch", "card"):
        rule = resolve(profile, {"stall.last_stage_factor": None}).stall
        assert not any(stall for c in winners for stall in stalls(rule, c.history))


@pytest.mark.parametrize("slower", [1, 10])
def test_no_winner_of_the_warm_up_study_is_stopped_at_any_pace(slower):
    def stretched(curve):
        repeated = (record for record in curve.history for _ in range(slower))
        pace = curve.history[0].step
        return Curve(
            curve.row, [replace(r, epoch=e, step=e * pace) for e, r in enumerate(repeated, 1)]
        )

    curves = [stretched(c) for c in unpruned_curves(folder_at(ROOT / "results", "star2x5-study"))]
    ends = replay(curves, RULES["default"], at_once=2)
    assert not [c.row.arm for c in curves if c.wins and ends[c.row.run_id] < c.history[-1].step]
