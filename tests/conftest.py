import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import TINY, Result, folder_at
from hypothesis import settings

import lyot_ray
from lyot_ray.cli.app import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

pytest_plugins = ["drivers", "s3_server"]

FIRST_HALF = (
    "analysis",
    "checkpoints",
    "config",
    "gpu",
    "methods",
    "model",
    "probes",
    "runs",
    "store",
    "tasks",
    "training",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each process gets the same tests in the same order every time, so a failure repeats."""
    for item in items:
        half = "first" if item.nodeid.split("/")[1] in FIRST_HALF else "second"
        item.add_marker(pytest.mark.xdist_group(half))


@pytest.fixture(autouse=True)
def _own_surroundings(tmp_path, monkeypatch):
    """No test sees the user's folder, keys or cluster, and none leaves settings behind."""
    environment, path = dict(os.environ), list(sys.path)
    for name in environment:
        if name.startswith(("WANDB_", "AWS_", "LYOT_", "RAY_ADDRESS", "SLURM_", "KUBERNETES_")):
            del os.environ[name]
    os.environ.update(HOME=str(tmp_path), COLUMNS="80", AWS_EC2_METADATA_DISABLED="true")
    monkeypatch.chdir(tmp_path)
    yield
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:] = path


@pytest.fixture
def lyot(capsys):
    """The command line, in this process. It isn't for commands that start Ray."""

    def run(*arguments):
        capsys.readouterr()
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        signal.signal(signal.SIGTERM, handler)
        return Result(ending.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def folder():
    return folder_at("results")


@pytest.fixture
def rows(lyot):
    """What `compare` prints as JSON, by arm."""
    return lambda *more: {r["arm"]: r for r in lyot("compare", "--format", "json", *more).json()}


@pytest.fixture(scope="session")
def barely_trained(tmp_path_factory):
    """The row of a real run of a few steps, whose store is `results` above its checkpoints."""
    return lyot_ray.train(TINY, results=tmp_path_factory.mktemp("results"))


@pytest.fixture
def small_disk():
    Path("results").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", Path("results").absolute()]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small disk takes `.ci/offline make test-slow`")
    yield
    subprocess.run(["umount", "--lazy", mount[-1]], check=True)
