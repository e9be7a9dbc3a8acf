"""What Ray's autoscaler may add to a cluster, and why it hasn't."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import yaml

from lyot_ray.sweep.cluster.capacity import Node

BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
RECENT_SECONDS, LOG_TAIL_BYTES = 600, 1 << 18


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


def launch_failure() -> str | None:
    """The cloud's reason for the last node that it refused."""
    from ray.autoscaler.v2.utils import is_autoscaler_v2

    reason = _from_version_2() if is_autoscaler_v2() else _from_version_1()
    return reason and " ".join(reason.split())


def _from_version_1() -> str | None:
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.experimental.internal_kv import _internal_kv_get

    report = json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}")
    summary = (report.get("autoscaler_report") or {}).get("node_availability_summary") or {}
    kinds = summary.get("node_availabilities", {}).values()
    refusals = filter(None, (kind["unavailable_node_information"] for kind in kinds))
    return next((f"{each['category']}: {each['description']}" for each in refusals), None)


def _from_version_2() -> str | None:
    """Its status says that a launch failed, and only its log, on the head, says why."""
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status

    launches = get_cluster_status(ray.get_runtime_context().gcs_address).failed_launches
    recent = [each for each in launches if time.time() - each.failed_ts_s < RECENT_SECONDS]
    if not recent:
        return None
    log = Path(ray._private.worker._global_node.get_logs_dir_path(), "monitor.log")
    with suppress(OSError), log.open("rb") as file:
        file.seek(max(log.stat().st_size - LOG_TAIL_BYTES, 0))
        if found := re.findall(rb"Failed to launch \d+ nodes of type \S+: (.+)", file.read()):
            return str(found[-1].decode(errors="replace"))
    return f"a node of type {recent[-1].ray_node_type_name} failed to launch"
