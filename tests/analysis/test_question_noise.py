"""A verdict allows for the questions that all seeds share."""

from dataclasses import astuple

import numpy as np
import pytest
from helpers import stored_run

import lyot_ray
from lyot_ray import Comparison, SearchSpace
from lyot_ray.analysis.labels import seeds_text
from lyot_ray.analysis.permutations import PermutationTest
from lyot_ray.analysis.question_noise import Answers, QuestionNoise, WidenedTest
from lyot_ray.bench.verdicts import simulate_shared_file
from lyot_ray.records import EpochRecord, Score
from lyot_ray.store.schema import SCHEMAS
from lyot_ray.sweep.planning.plan import Choices
from lyot_ray.sweep.rules.until_verdict import UntilVerdict

ARMS = {"a": {"loss": "ce"}, "b": {"loss": "set"}}


def store(folder, a, b, *, with_predictions=True, first_questions=None):
    """Runs that were scored on all of their task's questions. An arm is [seed, question]."""
    for arm, seeds in {"a": a, "b": b}.items():
        for seed, correct in enumerate(np.array(seeds, bool)):
            start = (first_questions or {}).get(arm, 0)
            count, accuracy = len(correct), correct.mean()
            row = stored_run(folder, arm, seed, accuracy, ARMS[arm], test_n=count)
            scores = {
                "eval/acc": Score(accuracy, count, 0.55),
                "test/acc": Score(accuracy, count, 0.86),
            }
            scores |= {
                "train/loss": Score(seed + len(ARMS[arm]["loss"]) / 9),
                "eval/no_candidate": Score(0),
            }
            folder.write_metrics(row.run_id, [EpochRecord(1, 100, 0, scores)])
            columns = {name: [None] * count for name in SCHEMAS["predictions"].names}
            columns |= {
                "prompt": [str(start + n) for n in range(count)],
                "correct": correct.tolist(),
            }
            if with_predictions:
                folder.write_predictions(row.run_id, columns)


def verdict(**options):
    (found,) = lyot_ray.compare(versus=["a", "b"], **options).set_index("arm").verdicts["a"]
    return found


def first(count, of):
    return np.arange(of) < count


@pytest.mark.parametrize("how", ["predictions", "no predictions", "validation"])
def test_a_lucky_file_of_coin_flips_gives_no_verdict(folder, how):
    heads = first(108, 200)
    store(folder, [heads] * 4, [~heads] * 4, with_predictions=how == "predictions")
    found = verdict(at_step=100 if how == "validation" else None)
    assert (found["verdict"], found["next_look"]) == ("needs more questions", None)
    assert found["high"] - found["difference"] == pytest.approx(2.186 / 200**0.5, rel=0.02)


def test_a_gap_on_the_same_questions_is_found(folder):
    store(folder, [first(116, 200)] * 4, [first(100, 200)] * 4)
    assert (verdict()["verdict"], verdict()["low"] > 0) == ("better", True)


def test_eight_questions_rule_out_little(folder, lyot):
    store(folder, [first(4, 8)] * 4, [first(4, 8)] * 4)
    found = verdict()
    assert found["low"] < -0.35 < 0.35 < found["high"]
    text = " ".join(lyot("compare", "--versus=a", "--versus=b").out.split())
    assert all(
        words in text for words in ("on 8 test questions", "Chance is 0.86", "More seeds can't")
    )


def test_until_verdict_stops_when_only_questions_could_help(folder):
    heads, notes = first(108, 200), []
    store(folder, [heads] * 4, [~heads] * 4)
    space = SearchSpace(arms=ARMS, comparisons=[Comparison(a="a", b="b")])
    assert UntilVerdict(space, Choices(), folder, notes.append).next_round().seeds == [0, 1, 2, 3]
    assert notes == ["a against b: needs more questions at 4 seeds."]


def test_the_noise_is_what_a_table_of_seeds_by_questions_leaves():
    rng = np.random.default_rng(0)
    a, b = (1.0 * (rng.normal(size=300) + rng.normal(size=(6, 300)) > 0) for _ in "ab")
    weights, table = np.full(a.shape, 1 / 300), a - b
    residuals = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
    explained = np.square(residuals).sum() / (5 * 299) / 6
    noise = QuestionNoise.of(Answers(weights, a), Answers(weights, b))
    assert noise.covariance == pytest.approx((table.mean(axis=0).var(ddof=1) - explained) / 300)

    own = np.kron(np.eye(6), np.ones(50)) / 50
    apart = QuestionNoise.of(Answers(own, a), Answers(own, b))
    assert astuple(apart) == pytest.approx((0, 300, 0))


@pytest.mark.parametrize("gap", [-0.2, -0.05, 0.0, 0.03, 0.08, 0.2])
@pytest.mark.parametrize("overlap", [0.0, 1.0])
def test_p_and_the_interval_agree(gap, overlap):
    a, b = np.random.default_rng(1).normal(0.5, 0.02, (2, 6)) + np.array([[gap], [0]])
    seeds = PermutationTest.of([*a], [*b], paired=False)
    test = WidenedTest(seeds, a.mean() - b.mean(), QuestionNoise(0.0004, 500, overlap), 2.0)
    for level in np.linspace(0.003, 0.4, 60):
        low, high = test.interval(level)
        assert (test.p <= level) == (low > 0 or high < 0)


@pytest.mark.parametrize(("questions", "alike"), [(200, 1.0), (200, 0.5), (8, 0.9)])
def test_equal_arms_seldom_get_a_verdict(questions, alike):
    rates = simulate_shared_file(60, questions, alike)
    assert rates.verdicts <= 0.05 < 0.3 < rates.verdicts_by_seeds_alone


def test_a_real_gap_is_still_found():
    assert simulate_shared_file(30, 1319, 0.5, gap=0.25).verdicts == 1


def test_many_seeds_read_as_a_range():
    assert seeds_text({1, 2, *range(7, 60)}) == "seeds 1, 2, 7 to 59"


def test_arms_that_left_out_other_questions_are_judged_on_those_that_both_answered(folder):
    """Both always give the same answer, and each lacks 70 of the 200 questions."""
    correct = first(120, 200)
    store(folder, [correct[:130]] * 4, [correct[70:]] * 4, first_questions={"b": 70})
    found = verdict()
    assert (found["difference"], found["verdict"]) == (0, "needs more questions")
    assert "the 60 that they have in common" in found["warnings"][0]
