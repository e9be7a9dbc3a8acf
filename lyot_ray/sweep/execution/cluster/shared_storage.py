"""Refuses a results folder that a cluster's nodes don't all see."""

import os
import uuid

import ray

from lyot_ray.errors import InputError
from lyot_ray.store.folder import SweepFolder
from lyot_ray.sweep.execution.cluster.connection import live_nodes, on_node
from lyot_ray.sweep.planning.capacity import Capacity

PROBE_SECONDS = 120
NETWORK_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "ceph", "beegfs", "cifs", "smb", "fuse", "wekafs")
REMEDY = "use --results s3://BUCKET/PREFIX, or a folder that is mounted on every node"


class UnsharedFolderError(InputError):
    pass


def check_nodes_share(folder: SweepFolder, capacity: Capacity) -> str | None:
    """Returns a file by which a node that joins later can check itself."""
    if folder.results.on_s3:
        return None
    nodes = live_nodes()
    if len(capacity.nodes) > len(nodes) and not _is_on_network(folder.root.path):
        raise InputError(
            f"{folder.results} is on this node's own disk, which the nodes that the autoscaler "
            f"starts won't see: {REMEDY}"
        )
    marker = folder.temporary / f"marker-{uuid.uuid4().hex}"
    folder.put(marker, b"")
    for node in nodes:
        try:
            ray.get(
                on_node(node, check_this_node).remote(folder, marker.path), timeout=PROBE_SECONDS
            )
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError:
            continue  # the node is going away, so it won't train
    return marker.path


def check_this_node(folder: SweepFolder, marker: str | None) -> None:
    if marker and not os.path.exists(marker):
        address = ray.util.get_node_ip_address()
        raise UnsharedFolderError(f"the node {address} doesn't see {folder.results}: {REMEDY}")


def _is_on_network(path: str) -> bool:
    """Whether the deepest mount that holds the path is a network's.

    Without Linux's table of mounts, assume so.
    """
    try:
        with open("/proc/mounts") as table:
            mounts = {point: kind for _, point, kind, *_ in map(str.split, table)}
    except OSError:
        return True
    real = os.path.realpath(path)
    holders = [point for point in mounts if os.path.commonpath([point, real]) == point]
    return mounts[max(holders, key=len)].startswith(NETWORK_FILE_SYSTEMS)
