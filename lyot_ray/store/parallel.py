"""Spreads the reading of a large sweep over the cores. Threads would only queue for the GIL."""

import multiprocessing
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

from lyot_ray.limits import usable_cores
from lyot_ray.store.folder import SweepFolder

MANY_FILES, FILES_A_BATCH, MOST_PROCESSES = 1000, 125, 8

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_batches(
    read: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item], folder: SweepFolder
) -> list[Result]:
    """What `read` makes of all the items, each of which stands for one of the folder's files."""
    batches = [items[at : at + FILES_A_BATCH] for at in range(0, len(items), FILES_A_BATCH)]
    if len(items) < MANY_FILES or folder.results.on_s3 or not _may_fork():
        return [result for batch in batches for result in read(batch)]
    processes = min(usable_cores(), MOST_PROCESSES)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
        return [result for results in pool.map(read, batches) for result in results]


def _may_fork() -> bool:
    """Whether a fork is safe.

    It isn't in a notebook, whose other threads may hold locks, nor in another pool's process.
    """
    is_alone = threading.active_count() == 1 and multiprocessing.parent_process() is None
    return sys.platform == "linux" and is_alone
