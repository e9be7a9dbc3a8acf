"""The limits of containers and of schedulers' jobs."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from lyot_ray import limits

GB = 1 << 30
JOB = "system.slice/slurmstepd.scope/job_7"


@pytest.fixture
def machine(monkeypatch):
    """64 cores and 512 GB, with the control groups that a test gives it."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=512 * GB))
    monkeypatch.setattr(limits, "OWN_GROUPS", Path("own"))
    monkeypatch.setattr(limits, "GROUPS", Path("groups"))

    def usable(own, files):
        Path("own").write_text(own)
        for name, text in files.items():
            Path("groups", name).parent.mkdir(parents=True, exist_ok=True)
            Path("groups", name).write_text(f"{text}\n")
        return limits.usable_cores(), limits.usable_memory() / GB

    return usable


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, (64, 512)),
        ("0::/", {"memory.max": 4 * GB, "cpu.max": "250000 100000"}, (2, 4)),
        (
            f"0::/{JOB}/step_batch/user/task_0",
            {f"{JOB}/memory.max": 8 * GB, f"{JOB}/step_batch/memory.max": "max"},
            (64, 8),
        ),
        (
            "4:memory:/slurm/job_7/step_0\n2:cpu,cpuacct:/slurm\n0::/",
            {
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/slurm/job_7/memory.limit_in_bytes": 6 * GB,
                "cpu/slurm/cpu.cfs_quota_us": -1,
                "cpu/slurm/cpu.cfs_period_us": 100000,
            },
            (64, 6),
        ),
        (
            "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc",
            {
                "memory/memory.limit_in_bytes": 3 * GB,
                "cpu/cpu.cfs_quota_us": 400000,
                "cpu/cpu.cfs_period_us": 100000,
            },
            (4, 3),
        ),
    ],
    ids=["no limits", "container", "job", "job, version 1", "container, version 1"],
)
def test_the_tightest_control_group_holds(machine, own, files, expected):
    assert machine(own, files) == expected


def test_slurms_own_figures_hold_without_control_groups(machine):
    os.environ.update(SLURM_CPUS_ON_NODE="8", SLURM_MEM_PER_NODE="0")
    assert machine("", {}) == (8, 512)
    os.environ["SLURM_MEM_PER_CPU"] = "2048"
    assert machine("", {}) == (8, 16)
    os.environ["SLURM_MEM_PER_NODE"] = "4096"
    assert machine("", {}) == (8, 4)
