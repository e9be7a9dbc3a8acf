"""A user's classes compute the same in a process that has none of their files."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import value_cases as cases
from helpers import ROOT

import lyot_ray
from lyot_ray.config.resolve import resolve
from lyot_ray.fingerprint import each_class_hashed_once
from lyot_ray.sweep.planning import by_value
from lyot_ray.sweep.planning.space import load_space

FILES = {
    "kit/__init__.py": "",
    "kit/first.py": "import kit.second\ndef value():\n    from . import third\n    return third.W",
    "kit/second.py": "import kit.first\nLOG = open('log.txt', 'w')",
    "kit/third.py": "W = 7.0",
    "tally.py": "COUNT = 0\ndef bump():\n    global COUNT\n    COUNT += 1",
}
MORE_CASES = [
    ('W = json.loads(Path(__file__).with_name("weight.json").read_text())', "W"),
    ("import kit.first", "kit.first.value()"),
    ("import tally", "tally.bump() or tally.COUNT"),
]
WORKER = """
import json, pickle, sys, torch
from lyot_ray.config.resolve import recorded_config
from lyot_ray.sweep.planning import by_value
found = []
for sent, settings in pickle.load(sys.stdin.buffer):
    by_value.loads(by_value.dumps(by_value.loads(sent)))  # as from a notebook, through the driver
    config = recorded_config(settings)
    rows = torch.ones(1, 1, 3), torch.zeros(1, 1).long(), None
    found.append([config.run_id, float(config.loss(*rows))])
print(json.dumps(found))
"""


@pytest.fixture(autouse=True)
def _forget_modules():
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("kit", "tally")]:
        del sys.modules[name]


def test_ids_and_values_arrive_without_the_files_or_the_environment(tmp_path):
    Path("kit").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    whole = load_space(ROOT / "tests/support/users_classes.py").arms
    spaces = (*cases.FROM_OUTSIDE, *cases.FROM_THE_SOURCE, *MORE_CASES)
    sent, expected = [], []
    for case in [*spaces, *whole.values()]:
        with each_class_hashed_once():
            config = cases.config_of(case) if case in spaces else resolve("laptop", case)
            sent.append((by_value.dumps(config.loss), config.settings()))
        value = config.loss(torch.ones(1, 1, 3), torch.zeros(1, 1).long(), None)
        expected.append([config.run_id, float(value)])
    del os.environ["WEIGHT"]
    (elsewhere := tmp_path / "elsewhere").mkdir()
    Path("weight.json").unlink()
    command = [sys.executable, "-c", WORKER]
    answer = subprocess.check_output(command, input=pickle.dumps(sent), cwd=elsewhere)
    assert json.loads(answer) == expected


def test_the_other_locals_of_a_factory_stay_behind():
    def weighted(weight, unrelated):
        class Weighted(lyot_ray.Loss):
            name = "weighted"

            def __call__(self, log_probs, label, valid):
                return weight

        return Weighted()

    assert by_value.loads(by_value.dumps(weighted(3, (n for n in "ab"))))(*[None] * 3) == 3
