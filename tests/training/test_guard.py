"""The guard notices a small change in any part of a step, and nothing of the machine."""

import json
import os
import subprocess
import sys

import pytest
from helpers import tiny

from lyot_ray.config.resolve import resolve
from lyot_ray.methods import metrics
from lyot_ray.training import muon
from lyot_ray.training.guard import change, guard_of


@pytest.mark.parametrize(
    "other",
    [
        {"optimizer.lr": 8.1e-4, "optimizer.matrix_lr": 1.515e-3},
        {"optimizer.momentum": 0.8},
        {"weight_average": 0.9},
        {"lr_schedule": {"name": "cosine", "steps": 5000}},
        {"uniform_prob": 0.45},
        {"curriculum": "path"},
        {"thought": "mixture"},
        {"model.final_gain": 0.404},
        {"warmup.length": 17},
    ],
    ids=str,
)
def test_it_follows_each_part_of_a_run(other):
    assert change(guard_of(tiny()), guard_of(tiny(other)))


@pytest.mark.parametrize(
    ("module", "name", "value"), [(muon, "ROUNDS", 4), (metrics, "COVERAGE_SHARE", 0.3)]
)
def test_it_follows_the_packages_own_code(monkeypatch, module, name, value):
    before = guard_of(tiny())
    monkeypatch.setattr(module, name, value)
    assert change(before, guard_of(tiny()))


def test_it_is_the_same_for_any_seed_workers_and_threads():
    elsewhere = {"seed": 3, "workers": 2, "hardware.threads": 2, "max_epochs": 9}
    assert guard_of(tiny({"model.dropout": 0.1})) == guard_of(
        tiny({"model.dropout": 0.1}, elsewhere)
    )


@pytest.mark.slow
def test_other_kernels_stay_within_its_tolerance():
    code = (
        "import json; from lyot_ray.config.resolve import resolve\n"
        "from lyot_ray.training.guard import guard_of\n"
        "print(json.dumps({name: guard_of(resolve(name)) for name in ('scratch', 'laptop')}))"
    )
    plain = {**os.environ, "ATEN_CPU_CAPABILITY": "default", "MKL_CBWR": "COMPATIBLE"}
    found = json.loads(subprocess.check_output([sys.executable, "-c", code], env=plain))
    assert [change(guard, guard_of(resolve(name))) for name, guard in found.items()] == [None] * 2


def test_a_figure_that_is_no_number_equals_itself():
    assert change('{"loss": NaN}', '{"loss": NaN}') is None
    assert change('{"loss": NaN}', '{"loss": 1}')
