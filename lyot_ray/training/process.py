"""Process-wide settings that a training process should have."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lyot_ray.training.config import RunConfig

# Option numbers from glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_MMAP_THRESHOLD = 32 << 20


def prepare_process(config: RunConfig) -> None:
    # Clusters export OMP_NUM_THREADS=1, so the default can't be trusted.
    torch.set_num_threads(config.hardware.threads)
    torch.set_float32_matmul_precision("high" if config.precision == "tf32" else "highest")
    keep_freed_memory()


@contextmanager
def callers_settings_kept() -> Iterator[None]:
    """For training within a user's own process: its threads, precision and random state."""
    threads, precision = torch.get_num_threads(), torch.get_float32_matmul_precision()
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_float32_matmul_precision(precision)


def keep_freed_memory() -> None:
    """Stop glibc from handing activations back after each step, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_MMAP_THRESHOLD)
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)
