"""A user's metric watches a run, and changes nothing in it."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch
from drivers import write_space
from helpers import CARD_LIKE, TINY, assert_same_tensors

import lyot_ray
from lyot_ray.errors import LyotWarning


class Right(lyot_ray.Metric):
    name = "right"

    def __call__(self, model):
        tasks = model.tasks(TINY["data.validation_graphs"])
        return (tasks.answer == model.answer(tasks.prompt)).mean()


class Meddling(lyot_ray.Metric):
    name = "meddling"

    def __call__(self, model):
        norm = model.gpt2.transformer.wte.weight.norm()
        for parameter in model.gpt2.parameters():
            parameter.data.zero_()
        torch.set_num_threads(3)
        torch.set_grad_enabled(False)
        draws = torch.rand(()) + np.random.rand() + random.random()  # noqa: NPY002
        return {"norm": norm, "../$x$": draws}


class FirstThought(lyot_ray.Metric):
    name = "first-thought"

    def __call__(self, model):
        return model.thoughts("<eos> 0 1 | 2 3 [Q] 1 3 [R] 0")[0, 0]


class Nosy(lyot_ray.Staging):
    name = "nosy"

    def next_stage(self, history, last_stage):
        assert not [name for name in history[-1].scores if name.startswith(("custom", "lens"))]
        return min(len(history), last_stage)


class FailsLater(lyot_ray.Metric):
    name = "fails-later"

    def __call__(self, model):
        return 1 / ("epoch 2:" not in repr(model))


def values(metric, **where):
    metrics = lyot_ray.load("metrics", **where)
    return metrics[metrics.metric == metric].sort_values("epoch").value.tolist()


def test_it_sees_the_scored_weights_on_validation_and_changes_no_bit():
    settings = {**TINY, **CARD_LIKE, "weight_average": 0.5, "staging": Nosy(), "max_epochs": 9}
    plain = lyot_ray.train({**settings, "optimizer.lr": 0.01}, sweep="plain")
    watched = lyot_ray.train({**settings, "optimizer.lr": 0.01, "metrics": [Meddling(), Right()]})
    assert watched.run_id == plain.run_id
    assert_same_tensors(watched.checkpoint, plain.checkpoint)
    assert values("custom/right") == values("eval/acc", sweep="plain")
    assert any(values("custom/right"))
    last = lyot_ray.load_model(watched).gpt2.transformer.wte.weight.norm().item()
    assert values("custom/meddling/norm")[-1] == pytest.approx(last)
    assert len(values("lens/one_arm", sweep="plain")) == 9

    lyot_ray.report(["plain", "python"], "report")
    drawn = {file.stem for file in Path("report").glob("*.png")}
    assert {"custom-right", "custom-meddling-norm", "custom-meddling-x-", "lens"} < drawn


@pytest.mark.parametrize("settings", [{}, {"model.n_head": 4, "thought": "projected"}], ids=len)
def test_its_model_thinks_as_the_loaded_one_does(settings):
    row = lyot_ray.train({**TINY, **settings, "metrics": [FirstThought()]})
    model = lyot_ray.load_model(row)
    assert values("custom/first-thought")[-1] == pytest.approx(FirstThought()(model).item())


@pytest.mark.parametrize(
    ("result", "words"), [("model.nothing", "space.py, line 6"), ("'text'", "must return a number")]
)
def test_one_that_raises_is_found_before_ray_starts(lyot, monkeypatch, result, words):
    monkeypatch.setattr("ray.init", None)
    code = "class Bad(Metric):\n    name = 'bad'\n    def __call__(self, model):\n"
    code += f"        return {result}"
    write_space(Path(), "base={**TINY, 'metrics': [Bad()]}, profiles=['laptop']", code)
    assert lyot("tune", "space.py").is_refusal(words, "Bad")
    assert not Path("results").exists()


def test_one_that_fails_later_costs_only_its_values():
    with pytest.warns(LyotWarning, match="fails-later failed.*ZeroDivisionError"):
        assert lyot_ray.train({**TINY, "metrics": FailsLater()}).status == "exhausted"
    assert values("custom/fails-later") == [1, 1, 1]


def test_a_finished_run_isnt_measured_without_a_word():
    lyot_ray.train(TINY)
    with pytest.warns(LyotWarning, match="only to epochs yet to come"):
        lyot_ray.train({**TINY, "metrics": ["right"]})
    with pytest.raises(lyot_ray.InputError, match="same name"):
        lyot_ray.train({**TINY, "metrics": [Right(), Right()]})
