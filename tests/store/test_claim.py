"""One driver to a sweep, on disks with and without locks."""

import errno
import fcntl
import subprocess
import sys

import pytest
from helpers import ROOT

from lyot_ray import InputError
from lyot_ray.store import claim as claims
from lyot_ray.store.claim import Lease, claim, driver_died, is_claimed


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_disk_without_flock_gets_a_lease(folder, monkeypatch, number):
    def unsupported(*_):
        raise OSError(number, "no locks here")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(Lease.__init__, "__defaults__", (0.1, 5.0))
    with claim(folder, print):
        assert (is_claimed(folder), driver_died(folder)) == (True, False)
        with pytest.raises(InputError, match="another driver"), claim(folder, print):
            pass
    assert not is_claimed(folder)


def test_a_reader_doesnt_take_another_reader_for_a_driver(folder):
    with claim(folder, print):
        assert is_claimed(folder)
    with open(f"{folder.root.path}/{claims.LOCK_NAME}") as other_reader:
        fcntl.flock(other_reader, fcntl.LOCK_EX)
        assert not is_claimed(folder)


@pytest.mark.parametrize("command", ["compare", "ls"])
def test_results_are_read_without_fcntl(command):
    code = "import sys; sys.modules['fcntl'] = None\n"
    code += "from lyot_ray.cli.app import main; main(sys.argv[1:])"
    arguments = [command, "--sweep=star2x5-scratch-unpruned", f"--results={ROOT / 'results'}"]
    result = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True)
    assert b"s2x5r-coverage" in result.stdout, result.stderr


def test_a_driver_that_has_lost_its_lease_touches_nothing(folder):
    with Lease(folder, beat_seconds=0.05).held(print) as lost:
        while not lost.wait(0.02):
            folder.put(folder.root / claims.LEASE_NAME, b"another driver")
        folder.put(draft := folder.temporary / "the new driver's", b"")
    assert draft.exists()
    assert (folder.root / claims.LEASE_NAME).read() == b"another driver"
