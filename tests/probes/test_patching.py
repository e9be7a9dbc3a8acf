"""Patching a thought, on the shipped model that solves star2x5."""

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY

import lyot_ray
from lyot_ray.tasks.graphs import distances

SOLVED = "star2x5-scratch/s2x5r-uniform-cover60/0"
SHALLOW = "<eos> 0 1 | 2 3 [Q] 1 3 [R] 0"


@pytest.fixture(scope="module")
def model():
    return lyot_ray.load_model(SOLVED, results=ROOT / "results")


def test_its_tasks_are_its_runs_test_tasks(model):
    tasks, stored = model.tasks(50), lyot_ray.load("predictions", results=ROOT / "results")
    stored = stored[stored.run_id == "3f56f86357ef"].head(50)
    for column in ("prompt", "answer", "distractor"):
        assert tasks[column].tolist() == stored[column].tolist()
    assert model.answer(tasks.prompt) == stored.prediction.tolist()


def test_a_batch_gives_what_each_prompt_gives_alone(model):
    prompts = [*model.tasks(2).prompt, SHALLOW]
    patch = torch.randn(3, 64, generator=torch.Generator().manual_seed(0))
    thoughts, lenses = (f(prompts, patch={1: patch}) for f in (model.thoughts, model.probabilities))
    assert thoughts.shape == (3, 5, 64)
    assert thoughts[2, 1:].isnan().all()
    for index, prompt in enumerate(prompts):
        own = {1: patch[index].numpy()}
        alone, lens = model.thoughts(prompt, patch=own), model.probabilities(prompt, patch=own)
        torch.testing.assert_close(thoughts[index, : len(alone)], alone, atol=1e-4, rtol=1e-3)
        np.testing.assert_allclose(lenses.loc[index][lens.columns], lens, atol=1e-4)
        assert model.answer(prompt, patch=own) == model.answer(prompts, patch={1: patch})[index]


def test_a_patch_changes_only_what_follows_it(model):
    first, second = model.tasks(2).prompt
    own, other = model.thoughts(first), model.thoughts(second)
    torch.testing.assert_close(model.thoughts(first, patch={3: own[2]}), own)
    patched = model.thoughts(first, patch={3: other[2]})
    torch.testing.assert_close(patched[:3], torch.cat([own[:2], other[2:3]]))
    assert not torch.allclose(patched[3], own[3], atol=0.01)
    assert model.lens(first, patch={3: other[2]}).axes


@pytest.mark.parametrize(
    ("patch", "words"),
    [
        ({0: torch.zeros(64)}, "count from 1"),
        ({6: torch.zeros(64)}, "has 5"),
        ({True: torch.zeros(64)}, "thought True"),
        ({1: torch.zeros(63)}, r"\[63\], not \[64\]"),
        ({1: torch.zeros(2, 64)}, r"or \[1, 64\]"),
        ({1: torch.full((64,), torch.nan)}, "NaN"),
        ({1: "zeros"}, "isn't a vector"),
        ([torch.zeros(64)], "not a list"),
    ],
)
def test_a_wrong_patch_is_refused(model, patch, words):
    for ask in (model.answer, model.thoughts, model.probabilities, model.lens):
        with pytest.raises(lyot_ray.InputError, match=words):
            ask(model.tasks(1).prompt[0], patch=patch)


def test_only_the_targets_branch_flips_the_answer(lyot):
    probe = ("probe", SOLVED, "--results", ROOT / "results", "--graphs=200")
    found = lyot(*probe, "--format=json").json()
    flipped = {(row["thought"], row["branch"]): row["flipped"] for row in found["patching"]}
    assert min(flipped[k, "target"] for k in range(1, 6)) > 0.97
    assert max(flipped[k, "other"] for k in range(1, 6)) < 0.05
    assert any(row["untrained_ids"] for row in found["harder"])
    assert "untrained" not in lyot(*probe).out


@pytest.mark.parametrize("family", [lyot_ray.Star(arms=3, length=3), lyot_ray.TwinDag()], ids=str)
def test_a_donor_reaches_the_distractor_only_by_the_targets_branch(family):
    tasks = family.draw(200, rng := np.random.default_rng(0), 31).renamed(rng, 31).reordered(rng)
    for branch, (donors, _) in tasks.donors().items():
        reached = distances(donors.edges, tasks.root, 31) >= 0
        found = np.take_along_axis(reached, np.stack([tasks.target, tasks.distractor], 1), 1)
        assert (found == [branch == "other", branch == "target"]).all()


@pytest.mark.parametrize(
    ("settings", "rows", "why"),
    [
        ({"thought": "mixture", "c_thought": 2}, 8, None),
        ({"curriculum": "atc", "task": lyot_ray.Chain(length=4)}, 3, None),
        ({"curriculum": "pause"}, 0, "feeds nothing back"),
        ({"task": lyot_ray.Dag(nodes=12, max_edges=14, min_depth=2, max_depth=3)}, 0, "twin"),
    ],
)
def test_the_table_is_there_or_says_why_not(lyot, settings, rows, why):
    row = lyot_ray.train({**TINY, **settings})
    result = lyot("probe", row.run_id, "--graphs=20", "--format=json")
    assert len(result.json()["patching"]) == rows
    assert why is None or why in result.err
