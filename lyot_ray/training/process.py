"""Process-wide settings that a training process should have."""

import ctypes
import platform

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


def keep_freed_memory() -> None:
    """Stop glibc from handing activations back after each step, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_MMAP_THRESHOLD)
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)
