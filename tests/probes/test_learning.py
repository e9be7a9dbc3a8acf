"""Real learning on a small star, and what the probe then sees in the thoughts."""

import pytest

import lyot_ray

SMALL_STAR = {"task": lyot_ray.Star(arms=2, length=2), "warmup.length": 36, "steps_per_epoch": 50}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return tmp_path_factory.mktemp("learning")


@pytest.fixture(scope="module")
def holds_both(results):
    gate = lyot_ray.Threshold(metric="coverage", threshold=0.8)
    return lyot_ray.train({**SMALL_STAR, "loss": "uniform", "staging": gate}, results=results)


@pytest.fixture(scope="module")
def follows_one(results):
    gate = lyot_ray.Threshold(metric="set_acc", threshold=0.9)
    # On arms of two, even the set loss finds its way to holding both.
    longer = {"task.length": 3, "warmup.length": 48}
    settings = {**SMALL_STAR, **longer, "loss": "set", "staging": gate, "max_epochs": 6}
    return lyot_ray.train(settings, results=results)


def test_a_small_star_is_solved(holds_both):
    assert holds_both.status == "solved"
    assert holds_both.test_n == 1000
    assert holds_both.test_acc >= 0.97


@pytest.mark.slow
def test_the_probe_tells_both_arms_from_one(holds_both, follows_one, lyot):
    both, one = (
        lyot("probe", row.checkpoint, "--graphs", 300, "--format", "json").json()
        for row in (holds_both, follows_one)
    )
    first_thought = both["lens"][0]
    assert first_thought["target_arm"] == pytest.approx(0.5, abs=0.1)
    assert first_thought["other_arms"] == pytest.approx(0.5, abs=0.1)
    assert both["one_arm_share"] < 0.1
    assert one["one_arm_share"] > 0.8


def test_the_thoughts_matter(holds_both, lyot):
    found = lyot("probe", holds_both.checkpoint, "--graphs", 300, "--format", "json").json()
    accuracy = {row["thoughts"]: row["acc"] for row in found["ablations"]}
    assert accuracy["all"] > 0.95
    assert max(accuracy["zeroed"], accuracy["another task's"], accuracy["2 fewer"]) < 0.75
    assert all(row["untrained_ids"] > 0 for row in found["harder"])
