"""One number of thoughts for every task, `latch`, and the gate on mixed depths."""

import numpy as np
import pytest
from helpers import TINY, as_predicted, tiny

import lyot_ray
from lyot_ray import Tree
from lyot_ray.evaluation.evaluator import Evaluator
from lyot_ray.evaluation.lens import lens_scores
from lyot_ray.methods.stages import StageMix
from lyot_ray.tasks.splits import Split
from lyot_ray.training.data import RunData

TREES = {"task": Tree(nodes=14, min_depth=1, max_depth=4), "curriculum.budget": "depth"}


class Leaves(lyot_ray.Curriculum):
    name = "leaves"

    def valid_nodes(self, tasks, hops):
        return tasks.distance == hops


def most(name):
    return {"task": TREES["task"], "curriculum": {"name": name, "budget": "most"}}


def last_stage_rows(settings):
    config, rng = tiny(settings), np.random.default_rng(0)
    tasks = RunData(config).sampler.fresh(200, rng)
    assert set(tasks.depth) == {1, 2, 3, 4}
    mix = StageMix(config.layout.last_stage, 0, True, config.layout.final_stages(tasks))
    batch = config.curriculum.collate(tasks, mix, config.layout, rng)
    return tasks, batch, batch.weights


def scored(settings, probabilities):
    config = tiny(settings, {"data.validation_graphs": 200})
    tasks, rng = RunData(config).split(Split.VALIDATION), np.random.default_rng(0)
    evaluator = Evaluator(tasks, config.curriculum, config.layout, rng, config.gate_rows)
    found = probabilities(evaluator)
    return evaluator.scores(as_predicted(found)) | lens_scores(tasks, found, evaluator.lens_depths)


def perfect(evaluator):
    valid = evaluator.batches[0].valid
    return valid / valid.sum(axis=2, keepdims=True)


@pytest.mark.parametrize(
    "name", ["ring", "path", "ball", "latch", "pause", "answer-only", "leaves"]
)
def test_no_row_shows_its_depth_and_each_trains(name):
    tasks, batch, weights = last_stage_rows(most(name))
    assert (
        len(np.unique(batch.suffix[:, 1:], axis=0))
        == len(np.unique(batch.label_positions, axis=0))
        == 1
    )
    assert (batch.label_positions[0, -1], weights[:, -1].min()) == (5, 1)
    assert (batch.label[:, -1] == tasks.target).all()
    assert batch.valid.any(axis=2).all()
    row = lyot_ray.train({**TINY, **most(name), "loss": "uniform", "max_epochs": 5})
    assert (row.status, row.stage) == ("exhausted", 4)
    assert row.run_id != tiny(most(name), {"loss": "uniform", "curriculum.budget": "depth"}).run_id


@pytest.mark.parametrize(
    ("name", "is_valid"),
    [
        ("latch", lambda far, is_target, hops, depth: is_target if hops >= depth else far == hops),
        ("ball", lambda far, is_target, hops, depth: 1 <= far <= hops),
        ("ring", lambda far, is_target, hops, depth: far == min(hops, depth)),
    ],
)
def test_what_each_stage_asks_for(name, is_valid):
    tasks, batch, _ = last_stage_rows(most(name))
    for row, stage in np.ndindex(len(tasks), 4):
        target, depth = tasks.target[row], tasks.depth[row]
        distances = enumerate(tasks.distance[row])
        expected = [
            node for node, far in distances if is_valid(far, node == target, stage + 1, depth)
        ]
        assert np.flatnonzero(batch.valid[row, stage]).tolist() == expected


@pytest.mark.parametrize("name", ["ring", "ball", "latch"])
def test_a_perfect_model_passes_every_gate_on_all_tasks(name):
    scores = scored(most(name) | {"gate_rows": "deeper"}, perfect)
    for stage, metric in np.ndindex(4, 2):
        score = scores[f"stage{stage}/{('set_acc', 'coverage')[metric]}"]
        assert (score.value, score.ceiling, score.n) == (1, 1, 200)
    assert scores["thought4/frontier"].n < 100  # the lens has no ring beyond a task's depth


def test_latch_hides_the_depth_unless_told_otherwise_and_text_cant():
    assert tiny({"task": TREES["task"], "curriculum": "latch"}).run_id == tiny(most("latch")).run_id
    with pytest.raises(lyot_ray.InputError, match="takes no budget"):
        tiny(most("text"))


def test_a_budget_carries_over_to_another_curriculum_only_where_it_means_the_same():
    ring = {"curriculum": "ring"}
    assert tiny(most("ball"), ring).curriculum.budget == "most"
    for budget in ("depth", "none"):
        atc = {"task": TREES["task"], "curriculum": {"name": "atc", "budget": budget}}
        assert tiny(atc, ring).run_id == tiny(most("ring")).run_id


def test_the_lower_gate_isnt_passed_on_the_strength_of_other_rows():
    def cant_answer(evaluator):
        found = perfect(evaluator)
        found[evaluator.tasks.depth == 1, 1:, -1] = 2  # its top token is no node
        return found

    pooled, lower = (scored({**TREES, "gate_rows": r}, cant_answer) for r in ("all", "lower"))
    assert 0.6 < pooled["stage1/coverage"].value < 0.9
    assert lower["stage1/coverage"].value == 0
    assert lower["stage0/coverage"] == pooled["stage0/coverage"]
    assert lower["stage1/acc"].ceiling < pooled["stage1/acc"].ceiling


def test_the_lower_gates_set_acc_leaves_out_rings_of_one_node():
    def only_where_there_is_no_choice(evaluator):
        found = perfect(evaluator)
        found[found[:, 0].max(axis=1) < 1, 0, -1] = 1
        return found

    rules = ({**TREES, "gate_rows": rule} for rule in ("all", "lower"))
    pooled, lower = (scored(each, only_where_there_is_no_choice) for each in rules)
    assert lower["stage0/set_acc"].value == 0 < pooled["stage0/set_acc"].value
    chain = scored({"task": lyot_ray.Chain(length=4), "gate_rows": "lower"}, perfect)
    assert (chain["stage1/set_acc"].value, chain["stage1/set_acc"].n) == (1, 200)
