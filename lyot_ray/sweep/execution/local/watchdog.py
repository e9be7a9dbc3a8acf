"""Ends a private Ray, even if its driver was killed. Some of its processes would linger."""

import select
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

POLL_SECONDS = 1.0


@contextmanager
def watching(scratch: Path) -> Iterator[None]:
    """Kill all that this process started, and remove `scratch`, on leaving or if it dies."""
    command = [sys.executable, "-P", __file__, str(scratch)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


def _watch(scratch: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it must outlast a job's other processes
    watchdog = psutil.Process()
    started: set[psutil.Process] = set()
    driver = watchdog.parent()
    # Only the driver holds the other end of standard input, so its death closes it.
    while driver and not select.select([sys.stdin], [], [], POLL_SECONDS)[0]:
        with suppress(psutil.Error):
            started = {p for p in started if p.is_running()} | set(driver.children(recursive=True))
    for process in list(started):  # some were born since the last poll
        with suppress(psutil.Error):
            started.update(process.children())
    _kill(started - {watchdog})
    # A worker that started as its raylet died has no parent of ours, and would wait for it.
    mark = f"--raylet-name={scratch}/"
    _kill(p for p in psutil.process_iter(["cmdline"]) if mark in " ".join(p.info["cmdline"] or ()))
    shutil.rmtree(scratch, ignore_errors=True)


def _kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    _watch(sys.argv[1])
