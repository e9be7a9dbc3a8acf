"""The stopping rule, on made-up curves and on the recorded ones."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import ROOT, TINY, folder_at, tiny

import lyot_ray
from lyot_ray.config.resolve import resolve
from lyot_ray.config.trend import StallConfig, first_stall, outlook, trend
from lyot_ray.records import EpochRecord, Score, Trend
from lyot_ray.store.curves import Curves
from lyot_ray.store.reading import read_curves
from lyot_ray.sweep.planning.plan import Choices, Planner
from lyot_ray.sweep.rules.replay import Curve, replay, unpruned_curves

RISING = np.linspace(0.05, 0.25, 100)


def staged(stages, acc=0.75, coverage=0.05, hit=0.5, in_ring=1.0, neither=0.0, path=False):
    """A run with two stages before the answer. A score is one value, or one for each epoch."""
    columns = np.broadcast_arrays(stages, acc, coverage, hit, in_ring, neither)
    history = []
    for epoch, (stage, *values) in enumerate(zip(*columns, strict=True), 1):
        scores = {"eval/acc": Score(values[0]), "eval/no_candidate": Score(values[4])}
        for s in range(2):
            scores[f"stage{s}/acc"] = Score(values[2], 1000, 0.05, 1 if path else 0.5)
            scores[f"stage{s}/set_acc"] = Score(values[3], 1000, 0.1, 1)
            scores[f"stage{s}/coverage"] = Score(values[1], 1000, 0, 0 if path else 1)
        history.append(EpochRecord(epoch, 100 * epoch, stage, scores))
    return Curves.of(history)


def stalls_at(curves, is_gated=True, **options):
    return first_stall(curves, StallConfig(**options), is_gated=is_gated)


THROUGH = [0] * 10 + [1] * 10 + [2] * 80


def test_a_plateau_in_accuracy_is_no_stall_while_coverage_rises():
    assert stalls_at(staged(THROUGH)) == 33
    assert stalls_at(staged(THROUGH, coverage=RISING)) is None
    assert trend(staged(THROUGH, coverage=RISING)) is Trend.CLIMBING


def test_a_run_that_has_just_left_chance_is_shown_as_climbing():
    def answering(accuracies):
        scores = (
            {"eval/acc": Score(acc, 200, 0.1, 1), "eval/no_candidate": Score(0)}
            for acc in accuracies
        )
        return Curves.of([EpochRecord(n, 100 * n, 0, each) for n, each in enumerate(scores, 1)])

    late = [0.12, 0.12, 0.12, 0.1, 0.08, 0.18, 0.29, 0.34, 0.4, 0.46]
    assert outlook(answering(late)) is Trend.CLIMBING
    assert outlook(answering(late[:5])) is Trend.NOT_BEGUN


def test_coverage_counts_only_where_the_search_gets():
    assert stalls_at(staged(THROUGH, acc=0.5, coverage=RISING, hit=0.05, in_ring=0.1)) == 33


def test_coverage_that_isnt_taught_counts_only_once_the_run_answers():
    assert stalls_at(staged([0] * 100, acc=0, coverage=RISING, path=True)) == 13
    assert stalls_at(staged(THROUGH, coverage=RISING, path=True)) is None
    assert stalls_at(staged([0] * 100, acc=0, hit=RISING + 0.3, path=True)) is None


@pytest.mark.parametrize("stage", [0, 2], ids=["at its first gate", "with no curriculum"])
def test_hundreds_of_epochs_at_chance_stop_nothing(stage):
    noise = np.random.default_rng(0).normal(0, 0.015, 300)
    waiting = staged([stage] * 300, stage / 4 + noise, 0, 0.05 + noise / 2, 0.1)
    assert {trend(waiting.until(epochs)) for epochs in range(301)} == {Trend.NOT_BEGUN}


def test_a_run_at_the_last_stage_gets_time_to_name_a_candidate():
    assert stalls_at(staged(THROUGH, acc=0.05, neither=0.9)) == 3 * 21
    assert stalls_at(staged(THROUGH, acc=0.5, neither=[0.9] * 50 + [0] * 50)) == 51


def test_a_run_that_has_passed_a_gate_may_rest_at_the_next():
    assert stalls_at(staged([0] * 12 + [1] * 88, acc=0.05)) == 3 * 13


def test_a_gate_that_sends_a_run_back_and_forth_hides_no_rise():
    stages = np.array([0] * 10 + [1] * 10 + [2, 1] * 40)
    assert stalls_at(staged(stages, acc=0.4 + 0.3 * (stages == 2) + RISING)) is None
    assert stalls_at(staged(stages, acc=0.4 + 0.3 * (stages == 2))) == 34


def test_only_a_gate_can_leave_a_run_stuck_before_its_last_stage():
    slow_clock = staged([0] * 40 + [1] * 20 + [2] * 40)
    assert stalls_at(slow_clock, is_gated=True) == 13
    assert stalls_at(slow_clock, is_gated=False) == 86


def test_its_settings_set_its_patience():
    flat, rising = staged(THROUGH), staged(THROUGH, coverage=RISING)
    assert stalls_at(flat, factor=3) == 63
    assert stalls_at(flat, epochs=25) == 46
    assert stalls_at(rising, gain=0.04) == 33
    assert first_stall(flat, None, is_gated=True) is None


def test_the_trainer_records_a_stall_and_can_go_on_from_it():
    settings = {**TINY, "max_epochs": 12, "stall": {"epochs": 3, "gain": 1}}
    row = lyot_ray.train(settings)
    assert (row.status, row.test_n) == ("stalled", 50)
    assert row.reason == f"no score has risen since step {row.steps - 9}"
    assert lyot_ray.train(settings) == row
    assert lyot_ray.train({**settings, "stall": None}).epochs == 12


@pytest.mark.parametrize(("status", "is_due"), [("stalled", True), ("pruned", False)])
def test_stall_none_continues_a_stalled_run_in_a_sweep(status, is_due):
    choices = Choices(overrides={"stall": None})
    (run,) = Planner(lyot_ray.SearchSpace(base=TINY), choices, "laptop", "sweep").plan()
    stored = replace(run.row, status=status, epochs=2)
    assert run.is_due(stored) == is_due
    assert not replace(run, config=tiny()).is_due(stored)


def recorded(sweep):
    return unpruned_curves(folder_at(ROOT / "results", sweep))


def test_a_metrics_file_gives_the_curves_that_its_epochs_do():
    run = recorded("star2x5-climbers")[0]
    (stored,) = read_curves(folder_at(ROOT / "results", run.row.sweep), [run.row.run_id])
    built = Curves.of(run.history)
    assert (stored.last_stage, stored.rows.keys()) == (5, built.rows.keys())
    for name in built.rows:
        np.testing.assert_array_equal(stored[name], built[name])
        assert stored.ceiling(name) == built.ceiling(name)
    np.testing.assert_array_equal([stored.steps, stored.stages], [built.steps, built.stages])


@pytest.mark.parametrize("sweep", ["star2x5-scratch-unpruned", "star2x5-unpruned"])
def test_on_recorded_curves_it_saves_a_fifth_and_asha_kills_winners(lyot, sweep):
    found = lyot(
        "replay", "--sweep", sweep, "--results", ROOT / "results", "--format", "json"
    ).json()
    default, asha = ([r for r in found if r["rule"] == rule] for rule in ("default", "ASHA"))
    assert [row["seed"] for row in default] == ["0", "1", "2", "all"]
    assert all(row["winners_stopped"] == 0 for row in default)
    assert default[-1]["saved"] >= 0.2
    assert asha[-1]["winners_stopped"] > 0


@pytest.mark.parametrize("sweep", ["scratch", "scratch-gates", "climbers"])
def test_it_stops_no_slow_climber_that_went_on_to_win(sweep):
    kept = [c for c in recorded(f"star2x5-{sweep}") if c.wins or c.row.arm == "s2x5r-adaptive"]
    assert kept
    assert [c.row.arm for c in kept if (c.stalling_step or c.row.steps) < c.row.steps] == []


def test_it_lets_the_full_size_model_wait_at_chance():
    (run,) = recorded("star2x5-card")
    curves = Curves.of(run.history)
    assert trend(curves.until(0)) is Trend.NOT_BEGUN
    trends = [trend(curves.until(epoch)) for epoch in range(1, run.row.epochs + 1)]
    waited = trends.index(Trend.CLIMBING)
    assert waited > 2 * StallConfig().epochs
    assert trends == [Trend.NOT_BEGUN] * waited + [Trend.CLIMBING] * (run.row.epochs - waited)
    assert run.stalling_step is None


def test_the_card_profile_spares_its_best_arm_where_the_rule_would_stop_it_at_chance():
    (run,) = (c for c in recorded("star2x5-card-bf16") if c.row.arm == "s2x5r-adaptive")
    curves = Curves.of(run.history)

    def stops_at(settings):
        return first_stall(curves, resolve("card", settings).stall, is_gated=True)

    assert stops_at({}) is None
    assert stops_at({"stall.epochs": 12}) == 55
    assert curves["eval/acc"][[55 - 1, 64 - 1]].round(2).tolist() == [0.52, 0.72]


@pytest.mark.parametrize(("slower", "lost"), [(1, []), (10, ["s2x5r-clock-fast"] * 3)])
def test_slowed_tenfold_the_warm_up_study_loses_only_winners_that_rest_on_a_plateau(slower, lost):
    def stretched(curve):
        repeated = (record for record in curve.history for _ in range(slower))
        pace = curve.history[0].step
        return Curve(
            curve.row, [replace(r, epoch=e, step=e * pace) for e, r in enumerate(repeated, 1)]
        )

    curves = [stretched(c) for c in recorded("star2x5-study") if c.wins]
    ends = replay(curves, "default", at_once=2)
    assert [c.row.arm for c in curves if ends[c.row.run_id] < c.history[-1].step] == lost
