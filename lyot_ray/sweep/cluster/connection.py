"""Finding a cluster, joining it, and learning its size."""

import os
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from lyot_ray.errors import InputError
from lyot_ray.sweep.cluster.capacity import Capacity, Node

BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"


def cluster_file() -> dict[str, Any]:
    """The cluster's config, which `ray up` leaves on the head. Elsewhere it is empty."""
    file = Path.home() / BOOTSTRAP_FILE
    config = yaml.safe_load(file.read_text()) if file.is_file() else None
    return config if isinstance(config, dict) and "provider" in config else {}


def cluster_address(given: str | None) -> str | None:
    """The cluster to join, or None for a private Ray."""
    address = given or os.getenv("RAY_ADDRESS") or ("auto" if cluster_file() else "local")
    if "://" in address:
        raise InputError(
            f"{address}: the driver must run on a node of the cluster; "
            "use `ray job submit` or `ray exec`, or give the head's HOST:PORT from a node"
        )
    return None if address == "local" else address


def join_cluster(address: str, options: dict[str, Any]) -> None:
    import ray

    try:
        if address != "auto":  # Ray would retry a dead address for many minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, **options)
    except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"can't join a Ray cluster at {address}: {error}") from None


def cluster_capacity() -> Capacity:
    import ray

    live = [_node(node["Resources"]) for node in ray.nodes() if node["Alive"]]
    return capacity_with_autoscaler(live, cluster_file())


def capacity_with_autoscaler(live: list[Node], config: Mapping[str, Any]) -> Capacity:
    """The live nodes, or all that the autoscaler may start, where its file gives their sizes."""
    possible: list[Node] = []
    workers_left = config.get("max_workers", 0)
    for name, kind in config.get("available_node_types", {}).items():
        count = 1
        if name != config.get("head_node_type"):
            count = min(kind.get("max_workers", workers_left), workers_left)
            workers_left -= count
        possible += [_node(kind.get("resources", {}))] * count

    def size(nodes: list[Node]) -> tuple[float, float]:
        return sum(node.gpus for node in nodes), sum(node.cpus for node in nodes)

    return Capacity(max(live, possible, key=size), "the cluster")


def _node(resources: Mapping[str, float]) -> Node:
    return Node(resources.get("CPU", 0), resources.get("GPU", 0))
