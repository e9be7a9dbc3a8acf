"""Runs a sweep in a process of its own, which takes a request and answers with its result.

A driver sets Ray up through the environment before importing it, takes over signals and standard
output, and has all its children killed if it dies. None of that may happen to a notebook.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

import cloudpickle

from lyot_ray.errors import InputError, warnings_to
from lyot_ray.sweep.execution.environment import driver_variables
from lyot_ray.sweep.planning import by_value
from lyot_ray.sweep.request import Request, Result
from lyot_ray.watching.progress import Progress, View


def run_in_a_child(request: Request, view: View) -> Result:
    """Run a sweep in a child process.

    An interruption stops its runs in good order, and is then raised.
    """
    with by_value.refused_if_unsendable():
        cloudpickle.dumps((request.space.scheduler, request.space.searcher))  # as Tune will
    sent, (ours, theirs) = by_value.dumps(request), Pipe()
    child = subprocess.Popen(
        [sys.executable, "-m", __name__, str(theirs.fileno())],
        env=os.environ | driver_variables(is_local=request.address is None),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        pass_fds=[theirs.fileno()],
        start_new_session=True,  # or Ctrl-C would reach it twice, which means not to wait
    )
    theirs.close()
    answer, was_interrupted = None, False
    with child, ours, suppress(EOFError, ConnectionError):
        ours.send_bytes(sent)
        while not isinstance(answer, Result | Exception):
            try:
                if isinstance(answer := ours.recv(), str):
                    view.note(answer)
                elif isinstance(answer, Progress):
                    view.show(answer)
            except KeyboardInterrupt:
                was_interrupted = True
                child.send_signal(signal.SIGINT)
    if was_interrupted or (isinstance(answer, Result) and answer.interrupted):
        raise KeyboardInterrupt
    if isinstance(answer, Result):
        return answer
    crash = RuntimeError(f"the sweep's driver ended with exit code {child.returncode}")
    raise answer if isinstance(answer, Exception) else crash


class _Parent:
    """The parent process, as the child's view. If it has gone, the sweep goes on unheard."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._sending = connection, threading.Lock()

    def tell(self, message: object) -> None:
        with self._sending, suppress(OSError):
            self._connection.send(message)

    note = show = tell


def _serve(connection: Connection) -> None:
    from lyot_ray.sweep.sweep import Sweep

    parent = _Parent(connection)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings_to(lambda warning: parent.tell(f"warning: {warning}")):
            parent.tell(Sweep(by_value.loads(connection.recv_bytes()), parent).run())
    except (InputError, OSError) as error:
        parent.tell(InputError(str(error)))
    except KeyboardInterrupt:
        parent.tell(Result(interrupted=True))


if __name__ == "__main__":
    os.set_inheritable(descriptor := int(sys.argv[1]), False)
    _serve(Connection(descriptor))
