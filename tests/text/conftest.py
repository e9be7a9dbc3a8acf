import pytest
from tiny_text import settings_in

import lyot_ray


@pytest.fixture(scope="session")
def gpt2(tmp_path_factory):
    return settings_in(tmp_path_factory.mktemp("gpt2"))


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return settings_in(tmp_path_factory.mktemp("llama"), "llama")


@pytest.fixture(scope="session")
def coconut(gpt2, tmp_path_factory):
    """A finished run's row, and its results folder."""
    results, more = tmp_path_factory.mktemp("results"), {"max_epochs": 6, "optimizer.lr": 1e-2}
    return lyot_ray.train(gpt2 | more, profile="pretrained", results=results), results
