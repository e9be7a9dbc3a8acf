"""ATC and the ball curriculum, against their definitions."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, as_predicted, tiny

import lyot_ray
from lyot_ray import Tree
from lyot_ray.checkpoints.card_format import card_state
from lyot_ray.evaluation.evaluator import Evaluator
from lyot_ray.methods.stages import StageMix
from lyot_ray.sweep.planning.plan import Choices, Planner
from lyot_ray.sweep.planning.space import find_space, load_space
from lyot_ray.training.data import RunData
from lyot_ray.training.loop import Trainer
from lyot_ray.training.state import RunState

TREES = {"task": Tree(nodes=14, min_depth=1, max_depth=4), "curriculum": "atc"}


def drawn(settings, rows=600):
    config, rng = tiny(settings), np.random.default_rng(0)
    return config, RunData(config).sampler.fresh(rows, rng).reordered(rng), rng


@pytest.mark.parametrize("stage", range(4))
@pytest.mark.parametrize("budget", ["depth", "stage", "most", "none"])
def test_a_stage_asks_what_the_method_says(stage, budget):
    config, tasks, rng = drawn(TREES | {"curriculum.budget": budget})
    layout, vocabulary, rows = config.layout, config.layout.vocabulary, np.arange(len(tasks))
    mix = StageMix(stage, 0, False, layout.final_stages(tasks))
    batch = config.curriculum.collate(tasks, mix, layout, rng)
    label, shown = batch.label[:, 0], np.sort(batch.context[:, -3:-1])

    assert layout.last_stage == 3
    assert (tasks.distance[rows, label] == np.minimum(stage + 1, tasks.depth)).all()
    thoughts = {"depth": np.minimum(stage, tasks.depth - 1), "stage": stage, "most": 3, "none": 0}
    assert (batch.is_thought.sum(axis=1) == thoughts[budget]).all()
    assert (batch.label_positions[:, 0] == thoughts[budget]).all()  # so no [A] is read
    hidden = (shown == vocabulary["<|no-answer|>"]).all(axis=1)
    assert hidden.mean() == pytest.approx(0.75, abs=0.06)
    pair = np.sort(np.stack([label, tasks.twin[rows, label]], axis=1))
    assert (shown == pair)[~hidden].all()


def test_mixed_rows_draw_from_their_own_stages():
    config, tasks, rng = drawn(TREES | {"curriculum.budget": "stage"}, rows=8000)
    mix = StageMix(3, 0.2, False, config.layout.final_stages(tasks))
    stages = config.curriculum.collate(tasks, mix, config.layout, rng).label_positions[:, 0]
    shares = np.bincount(stages[tasks.depth == 2]) / (tasks.depth == 2).sum()
    assert shares == pytest.approx([0.1, 0.1, 0, 0.8], abs=0.025)


def test_the_exam_shows_the_candidates_and_ends_with_the_task_itself():
    config, tasks, rng = drawn(TREES)
    *earlier, last = config.curriculum.evaluation_batches(tasks, config.layout, rng)
    assert (last.context[:, -3:-1] == tasks.candidates).all()
    assert (last.label[:, 0] == tasks.target).all()
    assert all((each.context[:, -3:-1] == each.label).any(axis=1).all() for each in earlier)


@pytest.mark.parametrize("budget", ["depth", "most"])
def test_its_checkpoints_are_read_as_it_trained(lyot, budget):
    row = lyot_ray.train({**TINY, **TREES, "curriculum.budget": budget, "backprop_passes": 2})
    stored, model = lyot_ray.load("predictions"), lyot_ray.load_model(row)
    Path("tasks.txt").write_text("\n".join(stored.prompt))
    torch.save({"model": card_state(model.gpt2), "stage": 3}, "theirs.pt")

    def probabilities(*source):
        found = lyot("predict", *source, "tasks.txt", "--format", "json").json()
        return [each["probability"] for each in found]

    expected, told = (
        pytest.approx(stored.probability, abs=1e-5),
        ("--heads=2", "--set=curriculum=atc"),
    )
    assert probabilities(row.run_id) == expected
    assert probabilities("theirs.pt", *told, f"--set=curriculum.budget={budget}") == expected
    assert probabilities("theirs.pt", "--heads=2") != expected
    assert lyot("predict", row.run_id, "tasks.txt", "--set=batch_size=2").is_refusal(
        "its own settings"
    )
    assert (
        len(model.thoughts("0 1 | 1 2 | 3 4 | 4 5 [Q] 2 5 [R] 0"))
        == {"depth": 1, "most": 3}[budget]
    )
    (scored,) = lyot_ray.evaluate(row).itertuples()
    assert (scored.acc, scored.untrained_positions) == (row.test_acc, 0)
    assert lyot("probe", row.run_id, "--graphs=20", "--picture=task.png").code == 0


def test_the_lens_reads_the_thoughts_of_the_task_itself():
    row = lyot_ray.train({**TINY, "curriculum": "atc"})
    prompts, model = lyot_ray.load("predictions").prompt, lyot_ray.load_model(row)
    on_the_ring = []
    for prompt in prompts:
        edges, root = [e.split() for e in prompt[6:].split("[")[0].split("|")], prompt.split()[-1]
        ring = [int(end) for start, end in edges if start == root]
        on_the_ring.append(model.probabilities(prompt).iloc[0][ring].sum())
    stored = lyot_ray.load("metrics").set_index("metric").value["thought1/frontier"]
    assert stored == pytest.approx(np.mean(on_the_ring), abs=1e-5)


def test_a_perfect_model_of_the_ball_passes_its_gates():
    config, tasks, rng = drawn({"curriculum": "ball", "task.length": 4}, rows=50)
    batch = config.curriculum.encode(tasks, 4, config.layout, rng)
    assert batch.valid.sum(axis=2).tolist() == [[2, 4, 6, 8, 1]] * 50
    perfect = batch.valid / batch.valid.sum(axis=2, keepdims=True)
    scores = Evaluator(tasks, config.curriculum, config.layout, rng).scores(as_predicted(perfect))
    for metric in ("set_acc", "coverage"):
        assert scores[f"stage3/{metric}"].value == scores[f"stage3/{metric}"].ceiling == 1
    assert scores["stage3/acc"].ceiling == 1 / 8


@pytest.mark.filterwarnings("error::lyot_ray.errors.LyotWarning")
@pytest.mark.parametrize("width", [16, pytest.param(768, marks=pytest.mark.slow)])
def test_each_arm_of_tree20_takes_steps(width):
    few = {"data": {"train_graphs": 50, "validation_graphs": 10, "test_graphs": 10}}
    few |= {"batch_size": 2, "steps_per_epoch": 2, "model.n_embd": width}
    planner = Planner(load_space(find_space("tree20")), Choices(overrides=few), "card", "tree20")
    runs = planner.plan()
    assert len(runs) == 8
    for run in runs:
        state = RunState.initial(run.config)
        before = state.model.backbone.embeddings.weight.clone()
        assert np.isfinite(next(Trainer(state).epochs()).scores["train/loss"].value)
        assert not torch.equal(state.model.backbone.embeddings.weight, before)
