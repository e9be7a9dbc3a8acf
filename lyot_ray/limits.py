"""The cores and memory that this process may use, within a container or a scheduler's job."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    limits = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    for group in _control_groups("cpu"):
        quota = _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:
            limits.append(max(1, quota[0] // quota[1]))
    return min(limits + _from_slurm("SLURM_CPUS_ON_NODE"))


def usable_memory() -> int:
    """The memory that this process may use, in bytes.

    Ray's own figure misses a job's limit, as it reads only the topmost group.
    """
    import psutil

    limits = [psutil.virtual_memory().total]
    for group in _control_groups("memory"):
        limits += _numbers(group, "memory.max", "memory.limit_in_bytes")
    # Some sites enforce a job's memory by polling, with no control group.
    limits += [megabytes << 20 for megabytes in _from_slurm("SLURM_MEM_PER_NODE")]
    limits += [(each << 20) * usable_cores() for each in _from_slurm("SLURM_MEM_PER_CPU")]
    return min(limits)


def _control_groups(controller: str) -> Iterator[Path]:
    """This process's groups and all above them, in both versions of Linux's layout."""
    with suppress(OSError):
        for line in OWN_GROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                top, own = GROUPS / controller if controllers else GROUPS, Path(path.lstrip("/"))
                yield from (top / each for each in (own, *own.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """The numbers in the group's files. "max" and -1 mean no limit, and are left out."""
    files = (group / name for name in names if os.access(group / name, os.R_OK))
    return [int(word) for file in files for word in file.read_text().split() if word.isdigit()]


def _from_slurm(variable: str) -> list[int]:
    """The limit in one of Slurm's variables, if any. To Slurm, 0 means the whole node."""
    value = os.getenv(variable, "")
    return [int(value)] if value.isdigit() and int(value) else []
