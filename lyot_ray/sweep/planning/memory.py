"""How many trials fit in the memory that this machine, container or job allows."""

from collections.abc import Iterable

from lyot_ray.config.run_config import RunConfig
from lyot_ray.limits import usable_memory

MB = 1 << 20
DRIVER_BYTES = 1100 * MB
"""With Ray's own processes."""
TRIAL_BYTES, FORKED_TRIAL_BYTES, WORKER_BYTES = 1500 * MB, 650 * MB, 500 * MB
"""A trial's processes with one worker, alone or sharing the fork server's imports; one more."""
BYTES_PER_WEIGHT = 32
"""With its gradient, the optimizer's state, and a checkpoint on its way out."""
BYTES_PER_ACTIVATION = 60


def trials_on_a_head() -> int:
    """A cluster's head hosts all of each trial but its workers."""
    return _fitting(TRIAL_BYTES)


def local_trials(configs: Iterable[RunConfig], *, forked: bool, on_gpu: bool) -> int:
    processes = FORKED_TRIAL_BYTES if forked else TRIAL_BYTES
    return _fitting(processes + max(_training_bytes(config, on_gpu) for config in configs))


def _training_bytes(config: RunConfig, on_gpu: bool) -> int:
    width, layers = config.model.n_embd, config.model.n_layer
    tokens = 0 if on_gpu else config.batch_size * config.task.extent().prompt
    tokens *= config.layout.slots(config.layout.last_stage) if config.model.looped else 1
    return (
        (config.workers - 1) * WORKER_BYTES
        + config.workers * 12 * layers * width**2 * BYTES_PER_WEIGHT
        + tokens * layers * width * BYTES_PER_ACTIVATION
    )


def _fitting(trial_bytes: int) -> int:
    return max(1, (usable_memory() - DRIVER_BYTES) // trial_bytes)
