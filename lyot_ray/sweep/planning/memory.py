"""How many trials fit in the memory that this machine, container or job allows."""

from collections.abc import Iterable

from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import InputError
from lyot_ray.limits import usable_memory
from lyot_ray.training.memory import USABLE_SHARE, activation_bytes, gpu_bytes_with
from lyot_ray.training.sizes import sizes_of

MB = 1 << 20
DRIVER_BYTES = 1100 * MB
"""The driver's memory, with that of Ray's own processes."""
TRIAL_BYTES, FORKED_TRIAL_BYTES, WORKER_BYTES = 1500 * MB, 650 * MB, 500 * MB
"""A trial's processes with one worker, alone or sharing the fork server's imports; one more."""
BYTES_PER_WEIGHT = 32
"""A weight with its gradient, the optimizer's state, and a checkpoint on its way out."""
BYTES_TO_LOAD = 8
"""A frozen weight's file and its tensor, on their way into the model."""


def trials_on_a_head() -> int:
    """A cluster's head hosts all of each trial but its workers."""
    return _fitting(TRIAL_BYTES)


def local_trials(configs: Iterable[RunConfig], *, forked: bool, on_gpu: bool) -> int:
    processes = FORKED_TRIAL_BYTES if forked else TRIAL_BYTES
    return _fitting(processes + max(_training_bytes(config, on_gpu) for config in configs))


def check_memory(config: RunConfig, host_bytes: float, gpu_bytes: float | None) -> None:
    """Raises unless one worker can hold a large model: on the host, if `gpu_bytes` is None."""
    needs = {
        "memory": (_training_bytes(config, gpu_bytes is not None) / config.workers, host_bytes)
    }
    if gpu_bytes is not None:
        # By default a batch is split as far as need be, which may be down to one row.
        tokens = _tokens(config, config.hardware.tokens_at_once or config.task.max_lengths().prompt)
        usable = USABLE_SHARE * gpu_bytes * config.hardware.gpu_share
        needs["GPU memory"] = gpu_bytes_with(config, tokens), usable
    for kind, (needed, there) in needs.items():
        if needed > there:
            raise InputError(
                f"training {config.model.pretrained} takes about {needed / 1e9:.1f} GB of {kind}, "
                f"and a worker can have {there / 1e9:.1f}: choose a smaller model, model.lora, "
                "or a lower hardware.tokens_at_once"
            )


def _training_bytes(config: RunConfig, on_gpu: bool) -> int:
    trained, frozen = sizes_of(config)
    loading = BYTES_TO_LOAD * config.model.weights if frozen else 0
    weights = config.workers * (trained * BYTES_PER_WEIGHT + frozen + loading)
    activations = 0 if on_gpu else activation_bytes(config, _tokens(config, config.tokens_at_once))
    return (config.workers - 1) * WORKER_BYTES + weights + activations


def _tokens(config: RunConfig, most: int | None) -> int:
    tokens = config.batch_size * config.task.max_lengths().prompt
    return min(tokens, most or tokens)


def _fitting(trial_bytes: int) -> int:
    return max(1, (usable_memory() - DRIVER_BYTES) // trial_bytes)
