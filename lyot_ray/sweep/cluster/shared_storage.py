"""Refuses a results folder that a cluster's nodes don't all see."""

import os
import uuid

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lyot_ray.errors import InputError
from lyot_ray.store.folder import SweepFolder
from lyot_ray.sweep.cluster.capacity import Capacity

PROBE_SECONDS = 120
NETWORK_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "ceph", "beegfs", "cifs", "smb", "fuse", "wekafs")
REMEDY = "use --results s3://BUCKET/PREFIX, or a folder that is mounted on every node"


def check_nodes_share(folder: SweepFolder, capacity: Capacity) -> None:
    if folder.results.on_s3:
        return
    nodes = [node for node in ray.nodes() if node["Alive"]]
    if len(capacity.nodes) > len(nodes) and not _is_on_network(folder.root.path):
        raise InputError(
            f"{folder.results} is on this node's own disk, which the nodes that the autoscaler "
            f"starts won't see: {REMEDY}"
        )
    marker = folder.temporary / f"marker-{uuid.uuid4().hex}"
    folder.put(marker, b"")
    probe = ray.remote(num_cpus=0)(_exists)
    for node in nodes:
        there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        answer = probe.options(scheduling_strategy=there).remote(marker.path)
        try:
            if not ray.get(answer, timeout=PROBE_SECONDS):
                address = node["NodeManagerAddress"]
                raise InputError(f"the node {address} doesn't see {folder.results}: {REMEDY}")
        except ray.exceptions.RayError:
            continue  # the node is going away, so it won't train


def _exists(path: str) -> bool:
    return os.path.exists(path)


def _is_on_network(path: str) -> bool:
    """By the type of the deepest mount that holds the path. Without Linux's table, assume so."""
    try:
        with open("/proc/mounts") as table:
            mounts = {point: kind for _, point, kind, *_ in map(str.split, table)}
    except OSError:
        return True
    real = os.path.realpath(path)
    holders = [point for point in mounts if os.path.commonpath([point, real]) == point]
    return mounts[max(holders, key=len)].startswith(NETWORK_FILE_SYSTEMS)
