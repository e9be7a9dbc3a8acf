"""`train` and `load`."""

import pytest
import torch
from helpers import TINY

import lyot_ray
from lyot_ray.training.process import callers_settings_kept


def test_the_api_leaves_its_callers_torch_as_it_was():
    def settings():
        precision = torch.get_float32_matmul_precision()
        return torch.get_num_threads(), precision, torch.get_rng_state().tolist()

    before = settings()
    lyot_ray.train({**TINY, "hardware.threads": before[0] + 1, "precision": "tf32"})
    assert settings() == before


def test_the_api_keeps_a_precision_that_was_set_for_one_backend():
    with callers_settings_kept():
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        lyot_ray.train(TINY)
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize("given", [lyot_ray.SearchSpace(), {"loss": {"grid_search": ["ce"]}}])
def test_the_api_refers_a_search_space_to_tune(given):
    with pytest.raises(lyot_ray.InputError, match="lyot tune"):
        lyot_ray.train(given)


def test_the_api_trains_once_and_loads_frames():
    row = lyot_ray.train(TINY, arm="mine")
    assert (row.status, row.epochs, row.steps, row.stage) == ("exhausted", 4, 12, 2)
    assert lyot_ray.train(TINY, arm="mine") == row
    predictions = lyot_ray.load("predictions")
    assert (predictions.prediction == predictions.answer).mean() == row.test_acc
    assert {"thought1/target_arm", "thoughts/one_arm"} < set(lyot_ray.load("metrics").metric)
