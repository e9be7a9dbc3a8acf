import shutil
from types import SimpleNamespace

import pytest
from helpers import TINY
from tripwires import Scripted

import lyot_ray


@pytest.fixture(scope="package")
def _trained(tmp_path_factory):
    results = tmp_path_factory.mktemp("runs")
    arms = {
        "quick": (TINY, "quick"),
        "other_seed": ({**TINY, "seed": 1}, "quick"),
        "slow": ({**TINY, "staging": Scripted(stages="0112")}, "a/b [c]"),
    }
    ids = {
        name: lyot_ray.train(settings, results=results, sweep="study", arm=arm).run_id
        for name, (settings, arm) in arms.items()
    }
    return results, SimpleNamespace(**ids)


@pytest.fixture
def ids(_trained):
    """Three real runs in `results/study`, which was moved there."""
    shutil.copytree(_trained[0], "results")
    return _trained[1]
