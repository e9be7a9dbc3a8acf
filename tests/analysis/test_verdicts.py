"""A verdict holds however often one looks, and no run that was cut short decides one."""

import json
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import ROOT, folder_at, stored_run
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import lyot_ray
from lyot_ray import Comparison
from lyot_ray.analysis.looks import look_levels
from lyot_ray.analysis.permutations import PermutationTest, smallest_p
from lyot_ray.analysis.questions import load_comparisons, save_comparisons
from lyot_ray.analysis.statistics import holm
from lyot_ray.bench.verdicts import SCORES, simulate
from lyot_ray.store.reading import read_runs

VERSUS = "--versus", "a", "--versus", "b"
SETTINGS = {"a": {}, "b": {"loss": "set"}, "c": {"loss": "uniform"}}
SHARES = st.integers(0, 20).map(lambda n: n / 20)


@pytest.fixture
def verdict(folder, rows):
    def of(scores, *options):
        for arm, own in scores.items():
            for seed, score in enumerate(own):
                stored_run(folder, arm, seed, score, SETTINGS[arm])
        return rows(*options)["a"]["verdicts"][0]

    return of


@given(st.lists(st.tuples(SHARES, SHARES), min_size=2, max_size=7), st.booleans())
def test_the_p_is_scipys_and_the_interval_holds_what_it_doesnt_reject(pairs, paired):
    a, b = np.array(pairs).T
    expected = stats.permutation_test(
        (a, b),
        lambda x, y, axis: np.abs(x.mean(axis=axis) - y.mean(axis=axis)).round(9),
        permutation_type="samples" if paired else "independent",
        alternative="greater",
        n_resamples=np.inf,
    )
    test = PermutationTest.of(a, b, paired=paired)
    assert test.p == pytest.approx(expected.pvalue)
    low, high = test.interval(0.05) or (-9, 9)
    assert (low <= 0 <= high) == (test.p > 0.05)
    for shift in (low - 1e-6, low + 1e-6, high + 1e-6) if -9 < low < high else ():
        is_kept = PermutationTest.of(a - shift, b, paired=paired).p > 0.05
        assert is_kept == (low <= shift <= high)


@pytest.mark.parametrize(
    "scores", [pytest.param(k, marks=[pytest.mark.slow] * (k != "normal")) for k in SCORES]
)
def test_equal_arms_rarely_get_a_verdict_however_often_one_looks(scores):
    rate, _ = simulate(look_levels(1, paired=False), SCORES[scores], 600)
    assert 0 < rate <= 0.05 + np.sqrt(0.05 * 0.95 / 600)


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("comparisons", [2, 3, 7, 40])
def test_several_comparisons_share_the_five_percent(comparisons, paired):
    levels = look_levels(comparisons, paired=paired)
    least = {seeds: smallest_p(seeds, paired=paired) for seeds in levels}
    assert all(least[seeds] <= level for seeds, level in levels.items())
    spent = sum(level // least[seeds] * least[seeds] for seeds, level in levels.items())
    assert comparisons * spent <= 0.05


def test_holm_steps_down():
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


def test_arms_that_dont_overlap_are_decided_at_four_seeds_whatever_follows(verdict):
    found = verdict({"a": [0.9, 0.91, 0.92, 0.93, 0.1], "b": [0.6, 0.61, 0.62, 0.64, 1]}, *VERSUS)
    assert (found["verdict"], found["seeds"], found["next_look"]) == ("better", [4, 4], None)
    assert (found["low"], found["high"], found["p"]) == pytest.approx((0.26, 0.33, 2 / 70))


def test_an_unresolved_one_names_the_next_look_and_what_it_rules_out(verdict, lyot):
    a, b = [0.9, 0.91, 0.92, 0.7, 0.93, 0.5, 0.5], [0.6, 0.61, 0.62, 0.71, 0.63]
    found = verdict({"a": a, "b": b[:4]}, *VERSUS)
    assert (found["verdict"], found["next_look"]) == ("unresolved", 5)
    assert found["low"] <= 0 < found["high"]
    text = " ".join(lyot("compare", *VERSUS).out.split())
    assert "outside -0.010 to +0.320 is ruled out, and the next look is at 5 seeds" in text
    found = verdict({"b": b}, *VERSUS)
    assert (found["verdict"], found["seeds"]) == ("better", [5, 5])
    assert found["low"] > 0


def test_a_single_test_waits_for_its_seeds_and_takes_no_others(verdict, folder):
    save_comparisons(folder, [Comparison(a="a", b="b", seeds=5)])
    a, b = [0.9, 0.91, 0.92, 0.93, 0.5, 1, 1, 1], [0.6, 0.61, 0.62, 0.63, 0.95, 0, 0, 0]
    found = verdict({"a": a[:4], "b": b[:4]})
    assert (found["verdict"], found["p"]) == ("waiting", None)
    assert found["command"].endswith("--arm a --arm b --seeds 5 --no-early-stop")
    found = verdict({"a": a, "b": b})
    assert (found["verdict"], found["seeds"], found["next_look"]) == ("unresolved", [5, 5], None)


def test_one_that_was_stored_with_no_seeds_is_a_single_test(verdict, folder):
    stored = [{"a": "a", "b": "b", "on": "test_acc", "test": "unpaired"}]
    folder.put(folder.root / "comparisons.json", json.dumps(stored).encode())
    found = verdict({"a": [0.9, 0.91, 0.92, 0.93, 0.5, 0.5], "b": [0.6, 0.61, 0.62, 0.63, 1, 1]})
    assert (load_comparisons(folder)[0].seeds, found["verdict"]) == (6, "unresolved")


@pytest.mark.parametrize("status", ["stalled", "pruned", "paused", "interrupted", "failed"])
def test_a_run_that_was_cut_short_decides_nothing(verdict, folder, lyot, status):
    verdict({"a": [0.9, 0.91, 0.92, 0.93, 0.94], "b": [0.6, 0.61, 0.62, 0.63, 0.64]}, *VERSUS)
    short = stored_run(folder, "b", 1, None, SETTINGS["b"], status=status, epochs=0, steps=0)
    if status in ("stalled", "pruned"):
        folder.write_run(replace(short, test_acc=0.61, epochs=9))
        folder.put(folder.checkpoints(short.run_id) / "epoch-0009.safetensors", b"")
    found = verdict({}, *VERSUS)
    assert (found["verdict"], found["difference"], found["next_look"]) == ("waiting", None, 4)
    assert found["command"] in " ".join(lyot("compare", *VERSUS).out.split())
    plan = lyot(*shlex.split(found["command"])[1:], "--dry-run", "--format=json").json()
    assert [run["run_id"] for run in plan if "keep" not in run["action"]] == [short.run_id]


def test_nor_is_it_taken_for_too_few_seeds(verdict, folder):
    assert verdict({"a": [0.9], "b": [0.6]}, *VERSUS)["verdict"] == "too few seeds"
    stored_run(folder, "a", 0, 0.9, status="stalled", epochs=9)
    assert verdict({}, *VERSUS)["command"].endswith("--seeds 4 --no-early-stop")


def test_a_deadline_doesnt_make_the_studys_early_winners_better(rows):
    shutil.copytree(ROOT / "results/star2x5-study", "results/study")
    folder, arms = folder_at("results", "study"), ("s2x5r-adaptive", "s2x5r-clock")
    for row in (row for row in read_runs(folder) if row.steps > 1200):
        folder.write_run(replace(row, status="paused", epochs=12, steps=1200))
    found = rows("--on=steps", *(f"--versus={arm}" for arm in arms))[arms[0]]
    assert (found["verdicts"][0]["verdict"], found["steps_to_solve"]) == ("waiting", None)


def test_a_stopped_run_counts_as_its_budget(folder, rows, lyot):
    stored_run(folder, "a", 0, 1.0, status="solved", epochs=30, steps=3000, max_epochs=60)
    for seed in range(1, 5):
        stored_run(folder, "a", seed, 0.7, status="stalled", epochs=15, steps=1500, max_epochs=60)
    assert rows()["a"]["steps_to_solve"] is None
    assert ">6,000" in lyot("compare").out


def test_an_early_winner_doesnt_stand_for_its_arm(folder, lyot):
    stored_run(folder, "idea", 0, 1.0, status="solved")
    stored_run(folder, "idea", 1, 0.3, status="paused")
    stored_run(folder, "base", 0, 0.8, SETTINGS["b"])
    table = lyot_ray.compare()
    assert table.arm.tolist() == ["base", "idea"]
    assert table.iloc[1][["test_acc", "solved", "steps_to_solve", "low"]].isna().all()
    assert "(0.30-1.00)" in lyot("compare").out
