"""What Ray's autoscaler may add to a cluster."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import yaml

from lyot_ray.sweep.planning.capacity import Node

BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"


def is_on_a_head() -> bool:
    """Whether `ray up` made this a head that still runs. Its file outlives the cluster."""
    ours = Path.home() / BOOTSTRAP_FILE
    return ours.is_file() and any(ours.resolve() == file.resolve() for _, file in _running_here())


def cluster_file(gcs_address: str) -> dict[str, Any]:
    """The config of this cluster's autoscaler, if that runs on this machine. Otherwise empty."""
    port = gcs_address.rpartition(":")[2]
    for address, file in _running_here():
        if address.rpartition(":")[2] == port:
            with suppress(OSError):
                return dict(yaml.safe_load(file.read_text()))
    return {}


def _running_here() -> Iterator[tuple[str, Path]]:
    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.partition("=")[::2] for word in process.info["cmdline"] or ())
        if "--gcs-address" in options and "--autoscaling-config" in options:
            with suppress(psutil.Error):  # it has ended, or is another user's
                given, home = options["--autoscaling-config"], process.environ().get("HOME", "")
                file = Path(home, given[2:]) if given[:2] == "~/" else Path(process.cwd(), given)
                yield options["--gcs-address"], file


def possible_nodes(config: Mapping[str, Any]) -> list[Node]:
    """All that the autoscaler may have up at once, at the sizes that its file gives."""
    possible: list[Node] = []
    workers_left = config.get("max_workers", 0)
    for name, kind in config.get("available_node_types", {}).items():
        count = 1
        if name != config.get("head_node_type"):
            count = min(kind.get("max_workers", workers_left), workers_left)
            workers_left -= count
        possible += [Node.of(kind.get("resources", {}))] * count
    return possible
