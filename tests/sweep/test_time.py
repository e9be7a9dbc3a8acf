"""Lengths of time, and how long a sweep is said to take."""

import math

import pytest
from helpers import TINY

from lyot_ray import SearchSpace
from lyot_ray.durations import parse_duration
from lyot_ray.sweep.planning.estimate import Estimate
from lyot_ray.sweep.planning.plan import Choices, Planner


def planned(arms, seeds=1, max_epochs=1000):
    each = {arm: {"uniform_prob": index / 100} for index, arm in enumerate(arms)}
    space = SearchSpace(base={**TINY, "max_epochs": max_epochs}, arms=each, seeds=seeds)
    return Planner(space, Choices(), "laptop", "sweep").plan()


def test_the_estimate_holds_steady_and_counts_only_the_steps_that_are_left():
    a, b = runs = planned("ab", max_epochs=100)
    estimate = Estimate({})
    assert estimate.seconds(runs, 1) == math.inf
    estimate.trained(a.row, 150, 0)  # it took these from a sibling
    for epoch in range(51, 61):
        estimate.trained(a.row, 3 * epoch, 3.0)
    assert estimate.seconds(runs, 1) == pytest.approx(120 + 300)
    assert estimate.seconds(runs, 2) == pytest.approx(300)
    estimate.trained(a.row, 183, 9.0)
    assert estimate.seconds([b], 1) == pytest.approx(300 * 39 / 33)


def test_with_no_time_to_start_a_run_the_table_names_them_all(lyot):
    result = lyot("tune", "single", "--profile", "laptop", "--seeds", 2, "--time", "1s")
    assert (result.code, "seeds 0, 1 (not started)" in result.out) == (0, True)
    assert "2 run(s) are unfinished" in result.err


def test_a_dry_run_gives_an_estimate(lyot):
    options = "--profile", "laptop", "--arm", "s2x5r-clock", "--dry-run"
    said = lyot("tune", "star2x5", *options, "--time", "90s").err
    assert "On this machine, it takes about" in said
    assert "ends within 90 s" in said


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("30m", 1800), ("1.5H", 5400), ("1h 30min", 5400)]
)
def test_a_length_of_time(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["30", "", "0s", "-5m", "soon", "1:30:00", "5ms", "infs"])
def test_a_bad_time_is_refused_before_anything_starts(lyot, text, tmp_path):
    assert lyot("tune", "star2x5", f"--time={text}").is_refusal("--time", "30m")
    assert not (tmp_path / "results").exists()
