"""Sweeps that start where researchers start them, and that fail without wasting time."""

import os
import shutil
import signal
import site
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from drivers import Driver, wait_until, write_space
from helpers import ROOT, losses, read_table, runs_by_arm

import lyot_ray
from lyot_ray.sweep.execution.local.private_ray import short_temporary_folder

BIN, STORE = Path(sys.executable).parent, Path("results/space")
QUIET = ("--profile", "laptop", "--set", "logging.wandb=off")


def test_sockets_stay_out_of_a_long_temporary_folder(monkeypatch):
    (long := Path("t" * 90).absolute()).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(long))
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    assert short_temporary_folder() == "/tmp"
    monkeypatch.setenv("RAY_TMPDIR", "/var/tmp")
    assert short_temporary_folder() == "/var/tmp"


@pytest.mark.slow
@pytest.mark.parametrize("forks", [True, False], ids=["fork server", "as with a GPU"])
def test_under_uv_with_a_long_tmpdir_and_spaces_in_the_paths(tmp_path, forks):
    project, temporary = tmp_path / "my project", tmp_path / ("job 7 " * 15).strip()
    for folder in (project, temporary):
        folder.mkdir()
    (project / "pyproject.toml").write_text("[project]\nname = 'study'\nversion = '0'\n")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    (packages,) = project.glob(".venv/lib/python*/site-packages")
    (packages / "ours.pth").write_text(
        f"import site; site.addsitedir({site.getsitepackages()[0]!r})"
    )
    unforked = "from lyot_ray.sweep.planning.slots import Slots\n"
    unforked += "Slots.forks_workers = property(lambda _: False, lambda *_: None)"
    write_space(project, "base=TINY", "" if forks else unforked)
    uv = [BIN / "uv", "run", "--offline", "--no-sync", "python", "-m", "lyot_ray", "tune"]
    driver = Driver(project, *QUIET, command=uv, TMPDIR=str(temporary))
    try:
        result = driver.finish()
    finally:
        driver.kill_all()
    assert result.code == 0, result.err
    assert runs_by_arm(project / STORE).status.tolist() == ["exhausted"]


@pytest.mark.slow
def test_the_same_error_twice_stops_a_configs_other_seeds(tune, tmp_path):
    arms = "{'raises': {'staging': Raising(after=2)}}"
    write_space(tmp_path, f"base=TINY, arms={arms}, seeds=9")
    result = tune(*QUIET, SLURM_CPUS_ON_NODE="2").finish()
    runs = read_table(STORE, "runs")
    assert 2 <= len(runs) < 9  # those that had started by then
    assert f"{9 - len(runs)} more run(s) weren't started" in result.err
    assert "failed with the same error" in result.err
    assert "unfinished" not in result.err or "interrupted" in set(runs.status)
    traceback = result.err.partition("Its traceback is in ")[2].splitlines()[0]
    assert "a bug in one arm" in Path(traceback).read_text()
    assert result.code == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ray::RayTrainW", "ray::ImplicitFu"], ids=["worker", "trial"])
def test_a_process_that_dies_as_it_starts_is_started_again(tune, tmp_path, name):
    write_space(tmp_path, "base=TINY")
    driver = tune(*QUIET)

    def starting_worker():
        for process in psutil.Process(driver.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if process.name().startswith(name):
                    return process

    while not (worker := starting_worker()):
        assert driver.process.poll() is None
    worker.kill()
    result = driver.finish()
    assert result.code == 0, result.err


@pytest.mark.slow
def test_a_slurm_job_on_one_node_is_requeued_and_continues(tune, tmp_path):
    write_space(tmp_path, "base={**TINY, 'staging': Pausing()}, seeds=2")
    Path("scontrol").write_text('#!/bin/sh\necho "$@" > asked\n')
    Path("scontrol").chmod(0o755)
    shutil.copy(ROOT / "cluster.yaml", "ray_bootstrap_config.yaml")  # left by an old `ray up`
    job = {"PATH": f"{tmp_path}:{BIN}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    job |= {"command": ["bash", ROOT / "docs/slurm-node.sbatch"], "SLURM_MEM_PER_NODE": "2048"}

    driver = tune(*QUIET, **job)
    driver.held_worker()
    driver.process.send_signal(signal.SIGUSR1)  # the time limit is near
    assert wait_until(lambda: Path("asked").exists() and Path("asked").read_text()) == "requeue 7\n"
    driver.preempt()
    assert "1 at a time, as its memory allows no more" in driver.err.read_text()
    assert lyot_ray.load().status.tolist() == ["interrupted"]

    driver.release()
    assert tune(*QUIET, **job).finish().code == 0
    runs = read_table(STORE, "runs")
    assert runs.status.tolist() == ["exhausted"] * 2
    assert [len(losses(STORE, run_id)) for run_id in runs.run_id] == [4, 4]


HELPERS = """
import os, sys, psutil
from contextlib import closing
from pathlib import Path
from lyot_ray.sweep.execution.runtime import Runtime
from lyot_ray.sweep.execution.environment import driver_variables
os.environ.update(driver_variables(is_local=True))
with closing(Runtime(verbose=sys.argv[1] == "True")) as runtime:
    runtime.connect(runtime.capacity().nodes[0])
    commands = (child.cmdline() for child in psutil.Process().children(recursive=True))
    Path("helpers").write_text(" ".join(Path(word).name for each in commands for word in each[:3]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("verbose", [True, False])
def test_ray_polls_workers_logs_only_when_they_are_shown(verbose):
    subprocess.run([sys.executable, "-c", HELPERS, str(verbose)], check=True, timeout=120)
    helpers = Path("helpers").read_text().split()
    assert ("log_monitor.py" in helpers, "dashboard.py" in helpers) == (verbose, False)


@pytest.mark.slow
def test_a_start_that_times_out_is_one_line(tune, tmp_path):
    busy = "import ray\ndef init(*_, **__): raise Exception('The node timed out')\nray.init = init"
    write_space(tmp_path, "base=TINY", busy)
    assert tune(*QUIET).finish().is_refusal("Ray didn't start", "timed out")


def test_windows_and_endless_seeds_are_refused(lyot, monkeypatch):
    assert lyot("tune", "single", "--seeds", 10**9).is_refusal("at most 100,000")
    monkeypatch.setattr("lyot_ray.sweep.request.sys", SimpleNamespace(platform="win32"))
    assert lyot("tune", "single").is_refusal("WSL")
