"""Starts Ray's worker processes by forking one that has the slow imports done.

A trial's new processes would together spend longer importing torch, transformers and Ray
than a narrow model takes to warm up. So a private Ray is given this script as its Python
(`py_executable`). The script hands its arguments, environment and streams to the server, which
forks, and it stands in for the fork until either of them dies. With no server, it runs Python.

This file runs as a script, on the standard library alone.
"""

import ctypes
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import threading
from typing import Any

PRELOADED = (
    "lyot_ray.sweep.execution.trial",
    "lyot_ray.sweep.execution.worker",
    "transformers.models.gpt2.modeling_gpt2",
    "wandb",
)
STREAMS = (0, 1, 2)
PR_SET_PDEATHSIG = 1


def serve(listener: socket.socket) -> dict[str, Any]:
    """Fork for each request. The server never returns, and a fork returns what it should run."""
    _die_with_parent()
    gc.disable()  # it would only slow the imports
    for module in PRELOADED:
        importlib.import_module(module)
    gc.freeze()  # or the collector would touch, and so copy, every shared page
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        connection, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            return _take_over(connection)
        connection.close()


def _take_over(connection: socket.socket) -> dict[str, Any]:
    _die_with_parent()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)  # Ray kills a worker by its process group
    _, streams, _, _ = socket.recv_fds(connection, 1, len(STREAMS))
    for source, target in zip(streams, STREAMS, strict=True):
        os.dup2(source, target)
        os.close(source)
    with connection.makefile() as lines:
        request: dict[str, Any] = json.loads(lines.readline())
    connection.sendall(b"!")

    def die_with_stand_in() -> None:
        connection.recv(1)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=die_with_stand_in, daemon=True).start()
    return request


def run_as_python(request: dict[str, Any]) -> None:
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"])
    sys.argv = request["arguments"]
    sys.path[:0] = filter(None, os.getenv("PYTHONPATH", "").split(os.pathsep))
    runpy.run_path(sys.argv[0], run_name="__main__")


def stand_in(address: str, arguments: list[str]) -> None:
    request = {"arguments": arguments, "folder": os.getcwd(), "environment": dict(os.environ)}
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(address)
            socket.send_fds(connection, [b"!"], STREAMS)
            connection.sendall(json.dumps(request).encode() + b"\n")
            forked = connection.recv(1)
        except OSError:
            forked = b""
        if not forked:
            os.execv(sys.executable, [sys.executable, *arguments])
        connection.recv(1)


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        sys.path.insert(0, sys.argv[3])
        run_as_python(serve(socket.socket(fileno=int(sys.argv[2]))))
    else:
        stand_in(sys.argv[1], sys.argv[2:])
