"""Curricula, losses, staging rules, and the scores that gates read."""

import math

import numpy as np
import pytest
import torch
from helpers import as_predicted, tiny

from lyot_ray import Clock, Curriculum, Revisit, Threshold, Tree
from lyot_ray.config.resolve import resolve
from lyot_ray.evaluation.evaluator import Evaluator
from lyot_ray.evaluation.lens import lens_scores
from lyot_ray.methods.stages import StageMix
from lyot_ray.records import EpochRecord, Score
from lyot_ray.tasks.splits import Split
from lyot_ray.training.data import RunData
from lyot_ray.training.loop import Trainer
from lyot_ray.training.state import RunState


def collate(settings, stage, rows=200):
    config, rng = tiny(settings), np.random.default_rng(0)
    tasks = RunData(config).sampler.fresh(rows, rng)
    batch = config.curriculum.collate(tasks, StageMix(stage, 0, True), config.layout, rng)
    return tasks, batch, batch.weights, config.layout.vocabulary


def test_only_the_last_stage_has_the_answer_marker():
    tasks, batch, _, vocabulary = collate({}, stage=1)
    assert batch.is_thought.tolist() == [[False, True]] * len(tasks)
    assert (np.take_along_axis(tasks.distance, batch.label, axis=1) == [1, 2]).all()
    assert 0.4 < np.take_along_axis(tasks.on_path, batch.label, axis=1).mean() < 0.6

    tasks, batch, _, _ = collate({}, stage=2)
    assert (
        batch.suffix[:, 1:] == [vocabulary[s] for s in ("<|latent|>", "<|latent|>", "[A]")]
    ).all()
    assert (batch.label_positions[:, -1] == 3).all()
    assert (batch.label[:, -1] == tasks.target).all()


def test_a_shallow_row_trains_at_its_own_depth():
    tasks, batch, _, _ = collate(TREES | {"c_thought": 2}, stage=3)
    assert set(tasks.depth) == {2, 3, 4}
    assert (batch.is_thought.sum(axis=1) == 2 * tasks.depth.clip(max=3)).all()
    assert (batch.label[:, -1] == tasks.target)[tasks.depth <= 3].all()


def test_the_text_chain_is_a_shortest_path_then_the_answer():
    tasks, batch, _, vocabulary = collate({"curriculum": "text"}, stage=2, rows=20)
    assert not batch.is_thought.any()
    for edges, tail, label in zip(tasks.edges.tolist(), batch.suffix, batch.label, strict=True):
        assert all(list(step) in edges for step in (tail[0:2], tail[1:3]))
        assert label.tolist() == [tail[1], tail[2], vocabulary["[A]"], tail[2]]
    assert (batch.label[:, -1] == tasks.target).all()


def test_answer_only_asks_about_a_ring_node_and_its_twin():
    tasks, batch, _, vocabulary = collate({"curriculum": "answer-only"}, stage=0, rows=1000)
    rows, label, shown = np.arange(len(tasks)), batch.label[:, 0], batch.context[:, -3:-1]
    hidden = (shown == vocabulary["<|no-answer|>"]).all(axis=1)
    assert hidden.mean() == pytest.approx(0.75, abs=0.04)
    assert (tasks.distance[rows, label] == 1).all()
    pair = np.stack([label, tasks.twin[rows, label]], axis=1)
    assert (np.sort(shown) == np.sort(pair))[~hidden].all()


def test_sampled_stages_average_to_the_expected_weights():
    rng = np.random.default_rng(0)
    expected, sampled = (StageMix(3, 0.5, each).weights(20_000, rng) for each in (True, False))
    assert expected[0].tolist() == [0.125, 0.125, 0.125, 0.625]
    assert sampled.mean(axis=0) == pytest.approx(expected[0], abs=0.01)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("ce", -math.log(0.3)), ("set", -math.log(0.8)), ("uniform", -math.log(0.15) / 2)],
)
def test_losses(name, expected):
    log_probs, valid = torch.tensor([[[0.5, 0.3, 0.2]]]).log(), torch.tensor([[[1, 1, 0]]]).bool()
    found = tiny({"loss": name}).loss(log_probs, torch.tensor([[1]]), valid)
    assert found.item() == pytest.approx(expected)


def epoch(stage, *accuracies):
    return EpochRecord(0, 0, stage, {f"stage{s}/acc": Score(a) for s, a in enumerate(accuracies)})


@pytest.mark.parametrize(
    ("rule", "history", "expected"),
    [
        (Clock(epochs_per_stage=2), [epoch(0)] * 3, 1),
        (Clock(epochs_per_stage=1), [epoch(0)] * 9, 2),
        (Threshold(), [epoch(0, 0.8, 1.0)], 0),
        (Threshold(), [epoch(0, 0.9, 1.0)], 1),
        (Threshold(), [epoch(1, 0.0, 0.9)], 2),
        (Threshold(patience=2), [epoch(0, 0.5), epoch(0, 1.0)], 0),
        (Threshold(patience=2), [epoch(0, 1.0), epoch(0, 1.0)], 1),
        (Threshold(patience=2), [epoch(0, 1, 1), epoch(1, 1, 1)], 1),
        (Threshold(patience=2), [epoch(1, 1, 1), epoch(1, 1, 1)], 2),
        (Revisit(), [epoch(0, 1.0, 1.0)], 1),
        (Revisit(), [epoch(0, 1.0, 1.0), epoch(1, 1.0, 1.0)], 2),
        (Revisit(), [epoch(0, 1.0, 1.0), epoch(1, 1.0, 1.0), epoch(2, 0.5, 1.0)], 0),
    ],
)
def test_staging(rule, history, expected):
    assert rule.next_stage(history, last_stage=2) == expected


def star2x5_evaluator(curriculum):
    config = resolve("laptop", {"curriculum": curriculum})
    tasks = RunData(config).split(Split.VALIDATION)
    return Evaluator(tasks, config.curriculum, config.layout, np.random.default_rng(0))


def perfect_search(tasks, one_arm):
    """Probabilities of a model that holds the whole ring, or one of its nodes at random."""
    found, rng = np.zeros((len(tasks), 6, 40)), np.random.default_rng(0)
    follows_target = rng.random((len(tasks), 1)) < 0.5
    for stage in range(5):
        ring = tasks.distance == stage + 1
        found[:, stage, :31] = ring & (tasks.on_path == follows_target) if one_arm else ring / 2
    found[np.arange(len(tasks)), 5, tasks.target] = 1
    return found


def test_chance_and_ceiling_come_from_the_task():
    ring, path = (star2x5_evaluator(name) for name in ("ring", "path"))
    scores = ring.scores(as_predicted(perfect_search(ring.tasks, one_arm=False)))
    expected = {
        "eval/acc": (1, 0.5, 1),
        "stage2/set_acc": (1, 2 / 22, 1),
        "stage2/coverage": (1, 0, 1),
        "stage2/acc": (pytest.approx(0.5, abs=0.05), 1 / 22, 0.5),
    }
    for name, (value, *bounds) in expected.items():
        assert scores[name].value == value
        assert [scores[name].chance, scores[name].ceiling] == pytest.approx(bounds)
    early, last = path.bounds[0]["acc"], path.bounds[4]["acc"]
    assert (early.ceiling, early.forward_ceiling) == (1, 0.5)
    assert (last.chance, last.forward_ceiling) == (0.5, 1)


def test_coverage_and_the_lens_see_what_averages_hide():
    evaluator = star2x5_evaluator("ring")
    for one_arm in (False, True):
        probabilities = perfect_search(evaluator.tasks, one_arm)
        scores = evaluator.scores(as_predicted(probabilities)) | lens_scores(
            evaluator.tasks, probabilities, evaluator.tasks.depth
        )
        assert scores["stage0/set_acc"].value == 1
        assert scores["thought1/target_arm"].value == pytest.approx(0.5, abs=0.05)
        assert scores["eval/coverage"].value == (not one_arm)
        assert scores["thoughts/one_arm"].value == one_arm


def test_naming_neither_candidate_is_counted():
    evaluator = star2x5_evaluator("ring")
    probabilities = np.zeros((1000, 6, 40))
    probabilities[np.arange(1000), 5, evaluator.tasks.root] = 1
    assert evaluator.scores(as_predicted(probabilities))["eval/no_candidate"].value == 1


TREES = {"task": Tree(), "model.n_positions": 80, "curriculum.budget": "depth"}


@pytest.mark.parametrize("mixing", ["sampled", "expected"])
def test_a_shallow_rows_draw_is_over_its_own_stages(mixing):
    settings = {"stage_mixing": mixing, "batch_size": 8000}
    batch = next(RunData(tiny(TREES, settings)).blocks(epoch=1, stage=4))
    depth, weights = batch.is_thought.sum(axis=1), batch.weights
    assert weights[depth == 2, 0].mean() == pytest.approx(0.5 / 3, abs=0.02)
    assert weights[depth == 4, 0].mean() == pytest.approx(0.1, abs=0.02)
    assert weights.sum(axis=1) == pytest.approx(1)


def test_rows_that_already_answer_count_in_the_authors_gate():
    def stage_3(rule):
        evaluator = Trainer(RunState.initial(tiny(TREES, {"gate_rows": rule}))).evaluator(
            Split.VALIDATION
        )
        only_answers = np.zeros((50, 5, 40))
        only_answers[..., -1] = 0.1
        only_answers[np.arange(50), -1, evaluator.tasks.target] = 1
        return evaluator.scores(as_predicted(only_answers))["stage3/coverage"], (
            evaluator.tasks.depth <= 3
        ).mean()

    (deeper, shallow), (every, _) = stage_3("deeper"), stage_3("all")
    assert (deeper.value, deeper.n) == (0, round(50 * (1 - shallow)))
    assert (every.value, every.n, every.chance) == pytest.approx((shallow, 50, shallow / 2))


def test_a_curriculums_own_names_dont_replace_the_trainers():
    class Mine(Curriculum):
        name = "mine-with-helpers"
        thoughts: int = 3
        layout: str = "wide"

        def frontier(self, distance, hops):
            return distance == hops

        def valid_nodes(self, tasks, hops):
            return self.frontier(tasks.distance, hops)

    mine, ring = (
        Trainer(RunState.initial(tiny({"curriculum": c}))).test() for c in (Mine(), "ring")
    )
    assert mine.scores == ring.scores
