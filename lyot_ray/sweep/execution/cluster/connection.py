"""Finding a cluster, joining it, and learning its size."""

import os
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from lyot_ray.errors import InputError
from lyot_ray.sweep.execution.cluster.autoscaler import cluster_file, is_on_a_head, possible_nodes
from lyot_ray.sweep.planning.capacity import Capacity, Node
from lyot_ray.training.gpu_check import PATIENCE_SECONDS, gpu_problem


def cluster_address(given: str | None) -> str | None:
    """The cluster to join, or None for a private Ray."""
    address = given or os.getenv("RAY_ADDRESS")
    if not address:
        return "auto" if is_on_a_head() else None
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
        problem = f"can't join a Ray cluster at {address}: {error}"
        if address == os.getenv("RAY_ADDRESS"):
            problem += "; that is your RAY_ADDRESS, so unset it or pass --address local to run here"
        raise InputError(problem) from None


def live_nodes() -> list[dict[str, Any]]:
    import ray

    return [node for node in ray.nodes() if node["Alive"]]


def on_node(node: Mapping[str, Any], function: Callable[..., Any], **options: Any) -> Any:
    """The function as a task that runs there, however busy the node is."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return ray.remote(function).options(num_cpus=0, scheduling_strategy=there, **options)


def cluster_capacity() -> Capacity:
    """The cluster's capacity as it is now."""
    import ray

    live = [Node.of(node["Resources"]) for node in live_nodes()]
    config = cluster_file(ray.get_runtime_context().gcs_address)
    return replace(capacity_with_autoscaler(live, config), gpu_problem=cache(_gpu_problem))


def capacity_with_autoscaler(live: list[Node], config: Mapping[str, Any]) -> Capacity:
    """The live nodes, or all that the autoscaler may start, where its file gives their sizes."""

    def size(nodes: list[Node]) -> tuple[float, float]:
        return sum(node.gpus for node in nodes), sum(node.cpus for node in nodes)

    nodes = max(live, possible_nodes(config), key=size)
    # KubeRay's autoscaler has no file, and a cluster with no cores can only be waiting for some.
    is_in_a_pod = not config and "KUBERNETES_SERVICE_HOST" in os.environ
    return Capacity(nodes, "the cluster", is_in_a_pod or not any(node.cpus for node in nodes))


def _gpu_problem() -> str | None:
    """Why the cluster's GPUs can't be used.

    It is None as soon as one node's GPU takes a step, and where none is up to try.
    """
    import ray

    problem, sees_gpus = None, {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}}
    for node in (node for node in live_nodes() if node["Resources"].get("GPU")):
        with suppress(ray.exceptions.RayError):  # the node is going away
            answer = on_node(node, gpu_problem, runtime_env=sees_gpus).remote()
            if not (problem := ray.get(answer, timeout=2 * PATIENCE_SECONDS)):
                break
    return problem
