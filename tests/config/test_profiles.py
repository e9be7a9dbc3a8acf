"""The `scratch` profile, and which profile a sweep gets."""

from pathlib import Path

import pytest
import torch
from helpers import TINY, folder_at, stored_run

import lyot_ray
from lyot_ray.config.resolve import resolve
from lyot_ray.tasks.splits import Split
from lyot_ray.training.loop import Trainer
from lyot_ray.training.state import RunState


@pytest.fixture
def gpus(monkeypatch):
    monkeypatch.setattr("lyot_ray.sweep.planning.capacity.gpu_problem", lambda: None)
    return lambda count: monkeypatch.setattr("torch.cuda.device_count", lambda: count)


@pytest.fixture
def profile_of(lyot):
    def planned(*arguments):
        runs = lyot("tune", *arguments, "--dry-run", "--format", "json").json()
        (profile,) = {run["profile"] for run in runs}
        return profile

    return planned


def space_with(profiles):
    text = f"from lyot_ray import *\nspace = SearchSpace(profiles={profiles!r})"
    Path("space.py").write_text(text)
    return "space.py"


def test_scratch_trains_nothing_before_stage_0_and_no_stage_changes_its_rate():
    config = resolve("scratch")
    assert (config.warmup, config.init, config.optimizer.decay_steps) == (None, None, None)
    assert (config.stage_mixing, config.model.n_embd, config.batch_size) == ("sampled", 64, 32)


def test_scratch_starts_knowing_nothing_of_the_task():
    state = RunState.initial(resolve("scratch"))
    evaluator = Trainer(state).evaluator(Split.VALIDATION)
    scores = evaluator.scores(evaluator.predict(state.model))
    for name in (f"stage{stage}/set_acc" for stage in range(5)):
        assert scores[name].value < scores[name].chance + 0.03
    other_task = RunState.initial(resolve("scratch", {"task": "chain", "curriculum": "path"}))
    torch.testing.assert_close(other_task.model.state_dict(), state.model.state_dict())


@pytest.mark.parametrize("width", [64, 9])
def test_sinusoids_and_the_mimetic_start_have_their_sizes(width):
    config = resolve("scratch", {"model.n_embd": width, "model.n_head": 1})
    body = RunState.initial(config).model.backbone.body
    assert body.wpe.weight.square().mean().sqrt().item() == pytest.approx(0.3, rel=0.02)
    for block in body.h:
        product = block.attn.c_attn.weight[:, 2 * width :] @ block.attn.c_proj.weight
        torch.testing.assert_close(product, -config.model.mimetic_gain * torch.eye(width))


@pytest.mark.parametrize(
    ("space", "without", "with_one"),
    [
        ("star2x5", "scratch", "card"),
        ("thresholds", "scratch", "card"),
        ("chain10", "laptop", "card"),
        ("controls", "laptop", "laptop"),
    ],
)
def test_auto_takes_the_first_profile_that_suits(profile_of, gpus, space, without, with_one):
    for count, expected in enumerate([without, with_one]):
        gpus(count)
        assert profile_of(space) == expected


def test_the_store_and_the_flag_outrank_the_space(profile_of):
    assert profile_of("controls", "--profile", "scratch") == "scratch"
    stored_run(folder_at("results", "star2x5"), "s2x5r-adaptive", 0, 0.5)
    assert profile_of("star2x5") == "laptop"


@pytest.mark.parametrize(
    ("profiles", "words"),
    [
        (["card"], ["needs a GPU", "--profile"]),
        (["scrach"], ["did you mean 'scratch'"]),
        ("scratch", ["must be a list"]),
        ([], ["must be a list"]),
    ],
)
def test_profiles_that_cant_serve_are_refused(lyot, gpus, profiles, words):
    gpus(0)
    assert lyot("tune", space_with(profiles)).is_refusal(*words)


def test_a_clock_that_cant_reach_the_last_stage_is_warned_of(lyot):
    def warnings(*more):
        return lyot("tune", "controls", "--profile", "card", "--dry-run", *more).err

    assert "coconut: at 5 epoch(s) a stage" in warnings()
    assert "in epoch 16, but max_epochs=15" in warnings()
    assert "clock" not in warnings("--set", "max_epochs=16")
    with pytest.warns(UserWarning, match="in epoch 3, but max_epochs=2"):
        lyot_ray.train({**TINY, "max_epochs": 2})


def test_the_threshold_grid_has_the_cards_two_gates(lyot):
    def ids(*arguments):
        runs = lyot("tune", *arguments, "--dry-run", "--format", "json").json()
        return {run["run_id"] for run in runs if run["action"] == "train"}

    cards = ids("star2x5", "--arm", "s2x5r-adaptive", "--arm", "s2x5rgate-adaptive")
    assert len(cards) == 2
    assert cards < ids("thresholds")
