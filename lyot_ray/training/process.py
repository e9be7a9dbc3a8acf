"""Process-wide settings that a training process should have."""

import ctypes
import platform
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch

from lyot_ray.config.run_config import RunConfig

# Option numbers from glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_MMAP_THRESHOLD = 32 << 20


def prepare_process(config: RunConfig) -> None:
    # Clusters export OMP_NUM_THREADS=1, so the default can't be trusted.
    torch.set_num_threads(config.hardware.threads or 1)
    torch.set_float32_matmul_precision("high" if config.precision == "tf32" else "highest")
    keep_freed_memory()


@contextmanager
def callers_settings_kept() -> Iterator[None]:
    """The threads, precision and random state, where our code and a user's share a process."""
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with ExitStack() as restore, torch.random.fork_rng(gpus):
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        restore.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        restore.callback(torch.set_num_threads, torch.get_num_threads())
        backends: list[Any] = [torch.backends.cuda, torch.backends.mkldnn]
        for matmul in (backend.matmul for backend in backends):
            restore.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
        with suppress(RuntimeError):  # torch won't say, once one backend's was set on its own
            precision = torch.get_float32_matmul_precision()
            restore.callback(torch.set_float32_matmul_precision, precision)
        yield


def keep_freed_memory() -> None:
    """Stop glibc from handing activations back after each step, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_MMAP_THRESHOLD)
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)
