"""Hosts that run sshd, each in network, process, mount and name spaces of its own."""

import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
from drivers import is_alive, wait_until
from helpers import ROOT

NETWORK = "10.77.0"
GATEWAY = f"{NETWORK}.1"

# Each host mounts its own empty home at the same path, and can't see the checkout's code.
BOOT = """
set -e
until ip link show eth0 >/dev/null 2>&1; do sleep 0.1; done
ip link set lo up; ip address add {address}/24 dev eth0; ip link set eth0 up
hostname {name}
mkdir -p /tmp/ray
for own in {folder}/home /tmp/ray /run {checkout}/lyot_ray; do mount -t tmpfs none $own; done
mkdir /run/sshd
mount --bind {folder}/passwd /etc/passwd
mount --bind {folder}/hosts /etc/hosts
{sshd} -D -e -f /dev/null -h {folder}/key -o StrictModes=no -o UsePAM=no \
  -o AuthorizedKeysFile={folder}/key.pub -o PasswordAuthentication=no &
wait
"""


def run(command):
    subprocess.run(command.split(), check=True)


def make_network(folder, names):
    """A bridge with no route out, a throwaway key, and the hosts' own files for /etc."""
    assert list(psutil.net_if_addrs()) == ["lo"], "run this as `make test-cluster`"
    run("ip link add lab type bridge")
    run(f"ip address add {GATEWAY}/24 dev lab")
    run("ip link set lab up")
    subprocess.run(
        ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True
    )
    (folder / "home").mkdir()
    users = f"root:*:0:0::{folder}/home:/bin/bash\nsshd:*:100:65534::/run/sshd:/usr/sbin/nologin\n"
    (folder / "passwd").write_text(users)
    lines = (f"{NETWORK}.{number} {name}\n" for number, name in enumerate(names, 2))
    (folder / "hosts").write_text("127.0.0.1 localhost\n" + "".join(lines))
    return [Host(folder, name, f"{NETWORK}.{number}") for number, name in enumerate(names, 2)]


def remove_network(hosts):
    for host in hosts:
        host.power_off()
    # A dead host's link would stay for as long as one of its connections takes to time out.
    for link in psutil.net_if_addrs().keys() - {"lo"}:
        subprocess.run(["ip", "link", "delete", link], capture_output=True)
    assert list(psutil.net_if_addrs()) == ["lo"]


class Host:
    def __init__(self, folder, name, address):
        self.address, sshd = address, shutil.which("sshd")
        assert sshd, "this test needs OpenSSH's server and client, and rsync"
        script = BOOT.format(folder=folder, name=name, address=address, checkout=ROOT, sshd=sshd)
        spaces = ["--net", "--pid", "--mount", "--uts", "--fork", "--kill-child", "--mount-proc"]
        with (folder / f"{name}.log").open("w") as log:
            self.process = subprocess.Popen(["unshare", *spaces, "bash", "-c", script], stderr=log)
        (self.init,) = wait_until(psutil.Process(self.process.pid).children)
        run(f"ip link add {name} type veth peer name eth0 netns {self.init.pid}")
        run(f"ip link set {name} master lab up")
        wait_until(self._answers, 30)
        self.home = Path(f"/proc/{self.init.pid}/root{folder}/home")
        (self.home / ".bash_profile").touch()

    def _answers(self):
        with suppress(OSError), socket.create_connection((self.address, 22), 1):
            return True

    def ray_processes(self):
        children = self.init.children(recursive=True)
        return [child for child in children if child.name() == "raylet" and is_alive(child.pid)]

    def power_off(self):
        self.process.kill()
        self.process.wait()
