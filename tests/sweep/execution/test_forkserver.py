"""The fork server stands in for Python."""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from drivers import wait_until
from helpers import ROOT

from lyot_ray.sweep.execution.local.private_ray import fork_server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux uses it")

SCRIPT = """
import json, os, sys
facts = {"preloaded": "ray.tune" in sys.modules, "pid": os.getpid(), "arguments": sys.argv[1:]}
print(json.dumps(facts | {"folder": os.getcwd(), "variables": dict(os.environ)}), flush=True)
sys.stdin.readline()
"""


def start(python):
    Path("script.py").write_text(SCRIPT)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([*shlex.split(python), "script.py", "a b"], env={"A": "1"}, **pipes)
    facts = json.loads(process.stdout.readline())
    assert (facts["arguments"], facts["folder"]) == (["a b"], str(Path.cwd()))
    assert (facts["variables"]["A"], "HOME" in facts["variables"]) == ("1", False)
    return process, facts


@pytest.mark.slow
def test_a_fork_is_preloaded_and_ends_with_its_stand_in_and_python_runs_without_a_server():
    with tempfile.TemporaryDirectory() as scratch:  # a socket's path must be short
        with fork_server(Path(scratch), ROOT, {}) as python:
            process, facts = start(python)
            assert facts["preloaded"]
            process.communicate(b"\n", timeout=60)

            process, facts = start(python)
            with process:
                process.kill()
                wait_until(lambda: not psutil.pid_exists(facts["pid"]), 20)

        process, facts = start(python)
        assert (facts["preloaded"], facts["pid"]) == (False, process.pid)
        process.communicate(b"\n", timeout=60)
