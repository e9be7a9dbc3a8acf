"""A private Ray on this machine, which contacts nothing outside it."""

import os
import shlex
import shutil
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lyot_ray.errors import InputError
from lyot_ray.sweep.execution.cluster.autoscaler import BOOTSTRAP_FILE
from lyot_ray.sweep.execution.interrupts import children_deaf
from lyot_ray.sweep.execution.local import forkserver, setup_worker
from lyot_ray.sweep.planning.capacity import Node

LONGEST_TEMPORARY_PATH = 21
"""A socket's path may have 103 bytes on macOS, and ours and Ray's folders take the rest."""

IDLE_LOG_MONITOR = {
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",
    "LOG_NAME_UPDATE_INTERVAL_S": "inf",
}
"""It would poll the logs of every worker there has been, so a long sweep would keep slowing."""


def short_temporary_folder() -> str:
    """Where the scratch folder goes. Schedulers set a TMPDIR that is too long for sockets."""
    for folder in (os.getenv("RAY_TMPDIR", ""), tempfile.gettempdir(), "/tmp", "/var/tmp"):
        is_short = len(os.fsencode(os.path.abspath(folder))) <= LONGEST_TEMPORARY_PATH
        if is_short and os.access(folder, os.W_OK):
            return os.path.abspath(folder)
    raise InputError(
        "Ray's sockets need a temporary folder with a short path: set RAY_TMPDIR to one "
        f"of at most {LONGEST_TEMPORARY_PATH} characters"
    )


@contextmanager
def fork_server(scratch: Path, variables: dict[str, str]) -> Iterator[str]:
    """Yields the command that Ray should use as Python."""
    script, address = scratch / "forkserver.py", str(scratch / "forks")
    shutil.copyfile(forkserver.__file__, script)
    with socket.socket(socket.AF_UNIX) as listener, children_deaf():
        listener.bind(address)
        listener.listen()
        server = subprocess.Popen(
            [sys.executable, script, "--serve", str(listener.fileno())],
            env={"OMP_NUM_THREADS": "1", **os.environ, **variables},
            pass_fds=[listener.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the driver alone
        )
    try:
        yield shlex.join([sys.executable, "-I", str(script), address])
    finally:
        server.kill()
        server.wait()


def start_local_ray(size: Node, home: Path, options: dict[str, Any]) -> None:
    import ray
    from ray._private import ray_constants

    ray_constants.SETUP_WORKER_FILENAME = setup_worker.__file__
    # Unless it finds this file, Ray asks the clouds' metadata addresses who hosts it.
    (home / BOOTSTRAP_FILE).write_text("cluster_name: lyot-local\n")
    variables = {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}
    variables |= {} if options["log_to_driver"] else IDLE_LOG_MONITOR
    with _environment(variables), children_deaf():
        ray.init(
            "local",
            num_cpus=int(size.cpus),
            num_gpus=int(size.gpus),
            object_store_memory=100 << 20,
            include_dashboard=False,
            _temp_dir=str(home / "ray"),
            **options,
        )


def stop_local_ray() -> None:
    """Ray would send each of its processes SIGTERM, and wait for an answer that can't come."""
    import ray
    from ray._private import worker

    node, worker._global_node = worker._global_node, None
    ray.shutdown()
    if node:
        node.kill_all_processes(check_alive=False, allow_graceful=False)


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
