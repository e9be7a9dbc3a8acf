"""An installed library is never taken for the user's code, wherever it lies."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import tiny

from lyot_ray.fingerprint.code import is_library_file
from lyot_ray.model import narrow
from lyot_ray.model.private import private
from lyot_ray.training.guard import change, guard_of

THOUGHT = """
import torch
from lyot_ray import Thought

class Linear(Thought):
    name = "linear"

    def build(self, gpt2):
        return torch.nn.Linear(4, 4)

print(Linear().source(), torch.__file__)
"""


def test_a_library_is_known_by_its_folder_or_by_its_installers_record(tmp_path):
    (tmp_path / "target/lib-1.0.dist-info").mkdir(parents=True)
    (tmp_path / "target/lib-1.0.dist-info/RECORD").write_text("lib/core.py,,\nsingle.py,,\n")
    libraries = [
        ".local/lib/python3.11/site-packages/lib/a.py",
        "target/lib/core.py",
        "target/single.py",
    ]
    assert all(is_library_file(str(tmp_path / name)) for name in libraries)
    assert not any(
        is_library_file(str(tmp_path / name)) for name in ("target/mine.py", "lib/core.py")
    )


@pytest.mark.slow
def test_a_class_has_the_same_hash_with_torch_on_the_path():
    Path("elsewhere").mkdir()
    Path("elsewhere/torch").symlink_to(Path(torch.__file__).parent)
    Path("mine.py").write_text(THOUGHT)
    usual, moved = (
        subprocess.check_output(
            [sys.executable, "mine.py"], env=os.environ | more, text=True
        ).split()
        for more in ({}, {"PYTHONPATH": "elsewhere"})
    )
    assert (usual[0], "elsewhere" in moved[1]) == (moved[0], True)


def test_a_step_is_the_same_without_torchs_private_calls(monkeypatch):
    assert private("torch._gone:name", 1) == private("torch:_gone", 1) == 1
    usual = guard_of(tiny())
    monkeypatch.setattr(narrow, "SOFTMAX_BACKWARD", None)
    assert change(usual, guard_of(tiny())) is None
