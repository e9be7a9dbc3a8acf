"""A private Ray on this machine, which contacts nothing outside it."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lyot_ray.errors import InputError, describe_error
from lyot_ray.sweep.execution.interrupts import children_deaf
from lyot_ray.sweep.execution.local import forkserver, setup_worker
from lyot_ray.sweep.planning.capacity import Node

LONGEST_TEMPORARY_PATH = 21
"""A socket's path may have 103 bytes on macOS, and ours and Ray's folders take the rest."""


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
def fork_server(scratch: Path, code: Path, variables: dict[str, str]) -> Iterator[str]:
    """Yields the command that Ray should use as Python. `code` holds the workers' package."""
    script, address = scratch / "forkserver.py", str(scratch / "forks")
    shutil.copyfile(forkserver.__file__, script)
    with socket.socket(socket.AF_UNIX) as listener, children_deaf():
        listener.bind(address)
        listener.listen()
        server = subprocess.Popen(
            [sys.executable, script, "--serve", str(listener.fileno()), code],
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


def start_local_ray(size: Node, scratch: Path, options: dict[str, Any]) -> None:
    import ray
    from ray._private import node, ray_constants

    ray_constants.SETUP_WORKER_FILENAME = setup_worker.__file__
    # The API server would ask the clouds' metadata addresses who hosts it. The log monitor would
    # poll the logs of every worker there has been. And each takes most of a second to start.
    unwanted = ["start_api_server", "start_monitor"]
    if not options["log_to_driver"]:
        unwanted.append("start_log_monitor")
    for name in unwanted:
        assert hasattr(node.Node, name)
        setattr(node.Node, name, lambda *_, **__: None)
    try:
        with children_deaf():
            ray.init(
                "local",
                num_cpus=int(size.cpus),
                num_gpus=int(size.gpus),
                object_store_memory=100 << 20,
                include_dashboard=False,
                _temp_dir=str(scratch / "ray"),
                **options,
            )
    except Exception as error:  # Ray raises a plain one when a busy machine makes it time out
        cause = describe_error(error)
        raise OSError(f"Ray didn't start, and the same command tries again: {cause}") from None


def stop_local_ray() -> None:
    """Ray would send each of its processes SIGTERM, and wait for an answer that can't come."""
    import ray
    from ray._private import worker

    node, worker._global_node = worker._global_node, None
    ray.shutdown()
    if node:
        node.kill_all_processes(check_alive=False, allow_graceful=False)
