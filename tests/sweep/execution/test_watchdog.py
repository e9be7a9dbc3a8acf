"""The watchdog of a private Ray, with sleeping processes in place of Ray's."""

import subprocess
import sys

import psutil
from drivers import is_alive, wait_until

ORPHANS = """
import subprocess, sys
from pathlib import Path
from lyot_ray.sweep.execution.local.watchdog import watching
with watching(Path(sys.argv[1])):
    for folder in sys.argv[1:]:
        argument = f"--raylet-name={folder}/ray/raylet"
        orphan = '"$0" -c "import time; time.sleep(60)" "$1" >/dev/null & echo $!'
        subprocess.run(["sh", "-c", orphan, sys.executable, argument])
"""


def test_it_ends_a_worker_that_it_never_saw_start_and_no_other_rays(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-c", ORPHANS, scratch, f"{scratch}2"]
    ours, another = map(int, subprocess.check_output(command).split())
    try:
        wait_until(lambda: not is_alive(ours), 5)
        assert is_alive(another)
        assert not scratch.exists()
    finally:
        for pid in filter(is_alive, (ours, another)):
            psutil.Process(pid).kill()
