"""Runs `lyot tune` as a user would: a process of its own, with a real Ray."""

import ctypes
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
from helpers import TINY, Result

PATIENCE_SECONDS = 400
PR_SET_CHILD_SUBREAPER = 36
TUNE = (sys.executable, "-m", "lyot_ray.tune")


def wait_until(condition, seconds=PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return found


def write_space(folder, arguments, imports=""):
    """A space of tiny runs, with `tripwires` as a module beside it."""
    shutil.copy(Path(__file__).with_name("tripwires.py"), folder)
    header = f"from lyot_ray import *\nfrom tripwires import *\n{imports}\nTINY = {TINY}\n"
    (folder / "space.py").write_text(f"{header}space = SearchSpace({arguments})\n")


def is_alive(pid):
    """A killed process is a zombie once its first thread ends, while the rest hold its locks."""
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def living_descendants():
    return {child for child in psutil.Process().children(recursive=True) if is_alive(child.pid)}


class Driver:
    """`lyot tune space.py`, started in `folder`, which is also its home."""

    def __init__(self, folder, *arguments, launcher=(), command=TUNE, **environment):
        if sys.platform == "linux":  # orphans then stay among our descendants
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
        self.folder, self.bystanders = folder, living_descendants()
        self.out, self.err = folder / "stdout.txt", folder / "stderr.txt"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("WANDB_", "RAY_"))}
        command = [*launcher, *command, "space.py", *arguments]
        with self.out.open("w") as out, self.err.open("w") as err:
            self.process = subprocess.Popen(
                list(map(str, command)),
                cwd=folder,
                env={**inherited, "HOME": str(folder), "TRIPWIRES": str(folder), **environment},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    def held_worker(self):
        """Wait until a `Pausing` run holds still, and return its process."""
        file = self.folder / "held"
        wait_until(lambda: file.exists() or self.process.poll() is not None)
        assert file.exists(), self.err.read_text()
        return psutil.Process(int(file.read_text()))

    def release(self):
        (self.folder / "released").touch()

    def finish(self):
        """Wait for the command, and check that it leaves no process behind."""
        code = self.process.wait(PATIENCE_SECONDS)
        with suppress(AssertionError):
            wait_until(lambda: not self._own_processes(), 20)
        assert not [process.cmdline() for process in self._own_processes()]
        return Result(code, self.out.read_text(), self.err.read_text())

    def preempt(self):
        """As Slurm ends a job: every process is asked to stop, and then killed."""
        self.signal_all(signal.SIGTERM)
        time.sleep(3)
        self.kill_all()
        wait_until(lambda: not self._own_processes(), 20)

    def kill_all(self):
        self.signal_all(signal.SIGKILL)
        self.process.wait()

    def signal_all(self, number):
        for process in self._own_processes():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def _own_processes(self):
        return living_descendants() - self.bystanders


@pytest.fixture
def tune(tmp_path):
    drivers = []

    def start(*arguments, **options):
        drivers.append(Driver(tmp_path, *arguments, **options))
        return drivers[-1]

    yield start
    for driver in drivers:
        driver.kill_all()
