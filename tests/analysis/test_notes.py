"""A note under a table says only what the run's own scores show."""

import math

import pytest
from helpers import stored_run

import lyot_ray
from lyot_ray.analysis.comparing import compare_sweeps
from lyot_ray.analysis.figures.overlay import custom_curves
from lyot_ray.analysis.questions import Question
from lyot_ray.records import EpochRecord, Score


def run(folder, curve, seed=0, **others):
    row = stored_run(folder, "arm", seed, curve[-1], epochs=len(curve), steps=100 * len(curve))
    more = {"eval/no_candidate": Score(0)} | {name: Score(each) for name, each in others.items()}
    scores = [{"eval/acc": Score(value, 1000, 0.5, 1)} | more for value in curve]
    folder.write_metrics(
        row.run_id, [EpochRecord(e, 100 * e, 0, s) for e, s in enumerate(scores, 1)]
    )


def notes():
    return " ".join(lyot_ray.compare().attrs["notes"])


@pytest.mark.parametrize("share", [0.05, 0.95])
def test_only_a_model_that_follows_one_branch_is_said_to(folder, share):
    run(folder, [0.75] * 20, **{"thoughts/one_arm": share})
    assert ("single branch" in notes()) == (share > 0.5)


@pytest.mark.parametrize(("end", "climbing"), [(1.0, 0), (0.9, 1)])
def test_a_run_at_its_ceiling_isnt_climbing(folder, end, climbing):
    run(folder, [0.6] * 15 + [0.8, end, end])
    assert lyot_ray.compare().climbing.tolist() == [climbing]
    assert ("climb" in notes()) == bool(climbing)


def test_a_metric_that_is_no_number_on_one_seed_is_drawn_from_the_others(folder):
    for seed, value in enumerate([1.0, math.nan, 3.0]):
        run(folder, [0.5, 0.6], seed, **{"custom/size": value})
    (comparison,) = compare_sweeps([folder], Question())
    (drawing,) = custom_curves(comparison.groups)
    assert drawing.figure.axes[0].lines[0].get_ydata().tolist() == [2, 2]
    assert "over 2 seed" in drawing.caption
    assert "no number for it on seed 1" in drawing.warnings[0]
