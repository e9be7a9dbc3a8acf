"""One driver to a sweep: an OS lock, or a heartbeat lease where there are no locks."""

import errno
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from filelock import lock_descriptor

from lyot_ray.errors import InputError
from lyot_ray.store.folder import SweepFolder

LOCK_NAME = ".lock"
LEASE_NAME = ".lease"
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)

Notify = Callable[[str], None]


def claim(folder: SweepFolder, notify: Notify) -> AbstractContextManager[threading.Event]:
    """Hold the sweep. The event is set if another driver takes it over, as only a lease allows.

    The folder of drafts is the holder's own: it is emptied before, and after if still held.
    """
    try:
        return _locked(folder) if _has_locks(folder) else Lease(folder).held(notify)
    except OSError as error:
        raise InputError(f"{folder.root} can't be written: {error.strerror or error}") from None


def _holder() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


class SweepIsRunningError(InputError):
    pass


def _taken(folder: SweepFolder, holder: str) -> InputError:
    return SweepIsRunningError(
        f"another driver ({holder or 'just starting'}) is running the sweep {folder.name!r}; "
        "wait for it, or choose another --name"
    )


def _lock_file(folder: SweepFolder) -> Path:
    return Path(folder.root.path, LOCK_NAME)


def _has_locks(folder: SweepFolder) -> bool:
    """Whether the sweep's folder can be locked.

    S3 has no locks, and nor have some shared disks, such as Lustre mounted without `flock`.
    """
    if folder.results.on_s3:
        return False
    _lock_file(folder).parent.mkdir(parents=True, exist_ok=True)
    with _lock_file(folder).open("a") as file:
        try:
            lock_descriptor(file.fileno(), blocking=False)
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
            return False
    return True


@contextmanager
def _locked(folder: SweepFolder) -> Iterator[threading.Event]:
    with _lock_file(folder).open("a+") as file:
        deadline = time.monotonic() + 1  # a reader may be holding it for an instant
        while not lock_descriptor(file.fileno(), blocking=False):
            if time.monotonic() > deadline:
                raise _taken(folder, _last_holder(folder))
            time.sleep(0.05)
        file.truncate(0)
        folder.temporary.delete()
        with suppress(OSError):  # on a full disk, `rm` needs the lock more than others the name
            os.write(file.fileno(), _holder().encode())
        try:
            yield threading.Event()
        finally:
            folder.temporary.delete()
            file.truncate(0)


def _last_holder(folder: SweepFolder) -> str:
    """The name in the lock file, which is empty once a driver has let go."""
    try:
        return _lock_file(folder).read_text()
    except PermissionError:  # Windows lets nobody read a locked file
        return "another process"


def _is_locked(folder: SweepFolder) -> bool:
    path = _lock_file(folder)
    with path.open("r+" if os.access(path, os.W_OK) else "r") as file:  # NFS wants it writable
        return not lock_descriptor(file.fileno(), blocking=False)


def driver_died(folder: SweepFolder) -> bool:
    """Whether the lock proves that the last driver, on this machine, ended without letting go."""
    if folder.results.on_s3:
        return False
    with suppress(OSError):
        was_here = _last_holder(folder).endswith(f" on {socket.gethostname()}")
        return was_here and not _is_locked(folder)
    return False


def is_claimed(folder: SweepFolder) -> bool:
    """Whether a driver holds the sweep, at a glance.

    For a lease, this trusts the clocks. Whatever writes takes the claim instead.
    """
    beat = (folder.root / LEASE_NAME).modified()
    if beat and (datetime.now(UTC) - beat).total_seconds() < Lease.lapse_seconds:
        return True
    with suppress(OSError):
        return not folder.results.on_s3 and bool(_last_holder(folder)) and _is_locked(folder)
    return False


@dataclass(frozen=True)
class Lease:
    """An object that its holder keeps rewriting. Others watch it change, and trust no clock."""

    folder: SweepFolder
    beat_seconds: float = 5.0
    lapse_seconds: float = 40.0

    @contextmanager
    def held(self, notify: Notify) -> Iterator[threading.Event]:
        self._wait_out(notify)
        token = f"{_holder()}\n{uuid.uuid4().hex}\n"
        self._write(token)
        time.sleep(self.beat_seconds / 2)  # of two that start together, the later write wins
        if not (current := self._read()).startswith(token):
            raise _taken(self.folder, current.partition("\n")[0])
        self.folder.temporary.delete()
        lost, done = threading.Event(), threading.Event()
        renewal = threading.Thread(
            target=self._renew, args=(token, lost, done, notify), daemon=True
        )
        renewal.start()
        try:
            yield lost
        finally:
            done.set()
            renewal.join()
            with suppress(OSError):
                if self._read().startswith(token):
                    self.folder.temporary.delete()
                    (self.folder.root / LEASE_NAME).delete()

    def _wait_out(self, notify: Notify) -> None:
        seen = self._read()
        if seen:
            notify(
                f"The sweep has a lease. Waiting up to {self.lapse_seconds:.0f} s for it to lapse."
            )
        deadline = time.monotonic() + self.lapse_seconds
        while seen and time.monotonic() < deadline:
            time.sleep(self.beat_seconds / 5)
            if (current := self._read()) not in (seen, ""):
                raise _taken(self.folder, current.partition("\n")[0])
            seen = current

    def _renew(
        self, token: str, lost: threading.Event, done: threading.Event, notify: Notify
    ) -> None:
        impatient = replace(self.folder.results, patience=0.0)
        lease, was_out = replace(self, folder=replace(self.folder, results=impatient)), False
        while not done.wait(self.beat_seconds):
            try:
                if (current := lease._read()) and not current.startswith(token):
                    return lost.set()
                lease._write(token)
                was_out = False
            except OSError as error:  # in an outage, nobody else can take the lease either
                if not was_out:
                    notify(f"warning: {self.folder.results} can't be written just now: {error}")
                was_out = True

    def _read(self) -> str:
        try:
            return (self.folder.root / LEASE_NAME).read().decode()
        except FileNotFoundError:
            return ""

    def _write(self, token: str) -> None:
        self.folder.put(self.folder.root / LEASE_NAME, f"{token}{uuid.uuid4().hex}".encode())
