"""The process-wide settings that a run has, whatever its caller's are."""

import ctypes
import platform
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from lyot_ray.config.run_config import RunConfig

# Option numbers from glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
LARGEST_MMAP_THRESHOLD, USUAL_MMAP_MAX, LARGEST_INT = 32 << 20, 65_536, 2**31 - 1
LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
KERNELS = [kernel for name, kernel in SDPBackend.__members__.items() if name != "ERROR"]

_keeps_freed_memory = False


@contextmanager
def process_prepared(config: RunConfig) -> Iterator[None]:
    with callers_settings_kept():
        prepare_process(config)
        yield


def prepare_process(config: RunConfig) -> None:
    # Clusters export OMP_NUM_THREADS=1, so the default can't be trusted.
    torch.set_num_threads(config.hardware.threads or 1)
    torch.set_float32_matmul_precision("high" if config.precision == "tf32" else "highest")
    seed_generators(config.seed)
    keep_freed_memory(True)


def seed_generators(seed: int) -> None:
    """Seeds the generators that dropout or a user's class may draw from."""
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002


@contextmanager
def callers_settings_kept() -> Iterator[None]:
    """Gives torch its usual modes, and afterwards puts back the caller's, and the generators."""
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with ExitStack() as stack, torch.random.fork_rng(gpus):
        if not _keeps_freed_memory:  # a run's trial steps come within the run
            stack.callback(keep_freed_memory, False)
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        backends: list[Any] = [torch.backends.cuda, torch.backends.mkldnn]
        for matmul in (backend.matmul for backend in backends):
            stack.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
        with suppress(RuntimeError):  # torch won't say, once one backend's was set on its own
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.callback(setattr, torch.backends.mkldnn, "enabled", torch.backends.mkldnn.enabled)
        backends[1].enabled = True
        if torch.are_deterministic_algorithms_enabled():
            warns = torch.is_deterministic_algorithms_warn_only_enabled()
            stack.callback(torch.use_deterministic_algorithms, True, warn_only=warns)
            torch.use_deterministic_algorithms(False)
        modes: list[Any] = [torch.inference_mode(False), torch.enable_grad(), sdpa_kernel(KERNELS)]
        modes += [torch.autocast(device, enabled=False) for device in ("cpu", "cuda")]
        if torch.get_default_device().type != "cpu":  # this mode slows every operation
            modes.append(torch.device("cpu"))
        for mode in modes:
            stack.enter_context(mode)
        yield


def keep_freed_memory(keeps: bool) -> None:
    """Otherwise glibc hands large blocks back after each step, only to fault them in again."""
    global _keeps_freed_memory
    if LIBC and keeps != _keeps_freed_memory:
        LIBC.mallopt(M_MMAP_MAX, 0 if keeps else USUAL_MMAP_MAX)
        LIBC.mallopt(M_MMAP_THRESHOLD, LARGEST_MMAP_THRESHOLD)
        LIBC.mallopt(M_TRIM_THRESHOLD, LARGEST_INT if keeps else 2 * LARGEST_MMAP_THRESHOLD)
        if not keeps:
            LIBC.malloc_trim(0)
    _keeps_freed_memory = keeps
