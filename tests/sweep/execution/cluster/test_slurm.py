"""docs/slurm-nodes.sbatch with real Ray on two hosts, and stand-ins for Slurm's commands."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from drivers import PATIENCE_SECONDS, wait_until, write_space
from helpers import ROOT, losses, read_table
from hosts import make_network, remove_network

pytestmark = pytest.mark.cluster

BIN = Path(sys.executable).parent

SCONTROL = """#!/bin/sh
if [ "$1" = show ]; then printf 'node1\\nnode2\\n'; else echo "$@" > asked; fi
"""
SRUN = """#!/bin/bash
while [[ $1 == --* ]]; do shift; done
for node in {inits}; do
  cores=$((cores + 1))
  SLURM_CPUS_ON_NODE=${{CORES:-$cores}} \\
    nsenter --target $node --net --pid --mount --uts --wdns="$PWD" "$@" &
  tasks+=($!)
done
for task in "${{tasks[@]}}"; do wait $task || worst=$?; done
exit ${{worst:-0}}
"""


@pytest.fixture
def hosts(tmp_path):
    (lab := tmp_path / "lab").mkdir()
    hosts = make_network(lab, ["node1", "node2"])
    for host, name in zip(hosts, ["node1", "node2"], strict=True):  # as Debian has it
        (own := lab / f"hosts-{name}").write_text(f"127.0.1.1 {name}\n")
        with own.open("a") as file:
            file.writelines(line for line in (lab / "hosts").open() if name not in line)
        enter = ["nsenter", f"--target={host.init.pid}", "--mount", "--pid"]
        subprocess.run([*enter, "mount", "--bind", own, "/etc/hosts"], check=True)
    inits = " ".join(str(host.init.pid) for host in hosts)
    for name, script in {"scontrol": SCONTROL, "srun": SRUN.format(inits=inits)}.items():
        Path(name).write_text(script)
        Path(name).chmod(0o755)
    shutil.copytree(ROOT / "lyot_ray", "code/lyot_ray")  # the hosts can't see the checkout's
    Path("ray_bootstrap_config.yaml").touch()  # or Ray would ask the clouds' metadata addresses
    yield hosts
    remove_network(hosts)


def sbatch(number, *arguments, **changes):
    job = {
        "PATH": f"{Path.cwd()}:{BIN}:{os.environ['PATH']}",
        "PYTHONPATH": str(Path("code").absolute()),
        "TMPDIR": str(long := Path("t" * 90).absolute()),
        "TRIPWIRES": str(Path.cwd()),
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "SLURM_JOB_ID": f"{os.getpid()}{number}",
        "SLURM_JOB_NODELIST": "node[1-2]",
        "SLURM_JOB_NUM_NODES": "2",
    }
    long.mkdir(exist_ok=True)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    with open("slurm.out", "a") as out:
        command = ["bash", ROOT / "docs/slurm-nodes.sbatch", "space.py", *arguments]
        return subprocess.Popen(command, env=inherited | job | changes, stdout=out, stderr=out)


def test_a_job_is_preempted_and_requeued_and_continues_the_sweep(hosts):
    write_space(Path(), "base={**TINY, 'staging': Pausing()}, seeds=3")  # the nodes have 1 and 2
    job, output = sbatch(1, "--set=logging.wandb=off"), Path("slurm.out").read_text
    wait_until(lambda: output().count(": epoch 1/4") == 3 or job.poll() is not None)
    assert "3 run(s) on the cluster, 3 at a time" in output(), output()
    job.send_signal(signal.SIGUSR1)
    assert (
        wait_until(lambda: Path("asked").exists() and Path("asked").read_text())[:8] == "requeue "
    )

    on_nodes = (p for host in hosts for p in host.init.children(recursive=True))
    processes = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
    processes += [process for process in on_nodes if process.name() != "sshd"]
    for number in (signal.SIGTERM, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        time.sleep(3)
    job.wait()

    Path("released").touch()
    assert sbatch(1, "--set=logging.wandb=off").wait(PATIENCE_SECONDS) == 0, output()
    runs = read_table(store := Path("results/space"), "runs")
    assert runs.status.tolist() == ["exhausted"] * 3
    assert [len(losses(store, run_id)) for run_id in runs.run_id] == [4, 4, 4]
    assert not any(host.ray_processes() for host in hosts)
    assert not list(Path().glob(".lyot-started-*"))


def test_a_job_whose_ray_doesnt_start_fails(hosts):
    waits = {"CORES": "many", "SLURM_JOB_NUM_NODES": "1"}
    Path("srun").write_text(SRUN.format(inits=hosts[0].init.pid))
    assert sbatch(2, **waits).wait(PATIENCE_SECONDS) == 1
    assert "Ray didn't start" in Path("slurm.out").read_text()
