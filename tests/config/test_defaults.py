"""What a config trains when it names next to nothing."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, tiny

import lyot_ray
from lyot_ray import Chain, Dag, Threshold, Tree, TwinDag, UniformTree
from lyot_ray.config.resolve import resolve
from lyot_ray.records import EpochRecord, Score
from lyot_ray.runs.repeat import settings_of
from lyot_ray.store.curves import Curves
from lyot_ray.sweep.planning.checks import Checker, GateCheck
from lyot_ray.sweep.planning.rows import new_row
from lyot_ray.training.data import RunData
from lyot_ray.training.dry_run import DryRun

ROOMY = {"data.node_ids": 40, "model.n_positions": 200, "data.validation_graphs": 50}


def test_with_no_gpu_it_is_scratch_unless_its_sweep_has_a_profile(lyot):
    Path("space.py").write_text("from lyot_ray import SearchSpace\nspace = SearchSpace()")
    assert lyot("tune", "space.py", "--dry-run", "--format=json").json()[0]["profile"] == "scratch"
    assert lyot_ray.train(TINY).profile == "scratch"
    first = lyot_ray.train(TINY, sweep="warm", profile="laptop")
    assert lyot_ray.train(TINY, sweep="warm") == first


@pytest.mark.parametrize("curriculum", ["ring", "path", "ball", "latch", "answer-only", "atc"])
@pytest.mark.parametrize("task", [Tree(), Dag(), TwinDag(), Chain(length=3)], ids=repr)
def test_every_task_trains_with_no_gate_named(task, curriculum):
    config = resolve("scratch", ROOMY, {"task": task, "curriculum": curriculum})
    assert Checker().check(config) == GateCheck()


@pytest.mark.parametrize(
    ("settings", "threshold"),
    [
        ({}, 0.45),
        ({"task.arms": 3, "task.length": 3}, 0.3),
        ({"task": "chain"}, 0.9),
        ({"staging.metric": "coverage"}, 0.9),
        ({"staging.threshold": 0.2}, 0.2),
        ({"curriculum": "path"}, None),
        ({"task": "tree"}, None),
    ],
    ids=str,
)
def test_a_gate_that_is_the_same_at_every_stage_is_recorded_as_its_number(settings, threshold):
    assert resolve("scratch", settings).staging.threshold == pytest.approx(threshold)


@pytest.mark.parametrize(
    ("settings", "stage", "most"),
    [({"curriculum": "path"}, 0, 0.5), ({"curriculum": "path"}, 1, 1), ({"task": "tree"}, 0, None)],
)
def test_the_gate_asks_for_nine_tenths_of_what_a_forward_search_can_score(settings, stage, most):
    config = resolve("scratch", TINY, settings, {"staging": Threshold(), "model.n_positions": 80})
    scores = DryRun(config).after_an_epoch().history[-1].scores
    most = most or scores[f"stage{stage}/acc"].ceiling
    for value, expected in ((0.9 * most - 0.001, stage), (0.9 * most, stage + 1)):
        own = Score(value, 50, 0, scores[f"stage{stage}/acc"].ceiling)
        record = EpochRecord(1, 1, stage, scores | {f"stage{stage}/acc": own})
        assert config.stage_after([record]) == expected


def test_a_coverage_gate_that_nothing_teaches_is_still_skipped():
    config = resolve("scratch", {"curriculum": "path", "staging.metric": "coverage"})
    assert "above its ceiling of 0" in Checker().check(config).skip


class Mine(lyot_ray.Curriculum):
    name = "mine-by-default"

    def valid_nodes(self, tasks, hops):
        return tasks.distance == hops


@pytest.mark.parametrize("curriculum", ["ring", "path", "pause", Mine()], ids=str)
def test_the_number_of_thoughts_doesnt_tell_the_depth(curriculum):
    config = resolve("scratch", {"task": Tree(), "curriculum": curriculum})
    batch = next(RunData(config).blocks(1, config.layout.last_stage))
    assert set(batch.label_positions[:, -1]) == {5}
    assert resolve("scratch", {"curriculum": curriculum}).curriculum.budget == "depth"


@pytest.mark.parametrize("name", ["text", "atc"])
def test_text_and_atc_keep_their_own_budgets(name):
    assert resolve("scratch", {"task": Tree(), "curriculum": name}).curriculum.budget == "depth"


@pytest.mark.parametrize(("given", "expected"), [({}, 1), ({"uniform_prob": 0.5}, 0.625)])
def test_no_staging_trains_only_the_answer(given, expected):
    config = tiny({"task": Chain(length=3), "staging": "none"}, given)
    weights = next(RunData(config).blocks(1, 3)).weights
    assert np.allclose(weights[:, -1], expected)


def test_a_stored_run_keeps_what_were_the_defaults():
    earlier = {"curriculum.budget": "depth", "staging.threshold": 0.45, "uniform_prob": 0.5}
    earlier |= {"gate_rows": "deeper"}
    for settings in ({"task": Tree()}, {"curriculum": "path"}):
        config = resolve("scratch", settings, earlier)
        row = new_row(config, "sweep", "arm", {})
        assert resolve("scratch", settings_of(row)).settings() == config.settings()
        assert json.loads(row.config) != resolve("scratch", settings).settings()


def test_a_runs_last_stage_is_its_configs_whichever_its_validation_tasks_reach():
    config = resolve("scratch", ROOMY, {"task": UniformTree(), "curriculum.budget": "depth"})
    curves = Curves.of(DryRun(config).after_an_epoch().history)
    assert curves.scored_stages < curves.last_stage == 16
