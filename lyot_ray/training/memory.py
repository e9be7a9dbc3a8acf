"""What a step of a large model takes in memory, and so how many tokens it runs at once."""

from typing import Any

from lyot_ray.config.run_config import RunConfig
from lyot_ray.model.config import LOGITS_AT_ONCE
from lyot_ray.training.sizes import sizes_of

BYTES_PER_ACTIVATION = {"float32": 200, "tf32": 200, "bf16": 140}
"""What a token takes for each layer and each unit of width, with its share of the padding."""
TUNED_BYTES_PER_ACTIVATION = 60
"""The same for the rows of a graph or a word task, which are nearly all prompt."""
BYTES_PER_LOGIT = 16
GPU_BYTES_PER_WEIGHT = 20
"""A trained weight with its gradient, the optimizer's state, and a copy in bf16 with its own."""
USABLE_SHARE = 0.8
"""The rest of a GPU's memory goes to CUDA itself, and to gaps between tensors."""


def tokens_at_once(config: RunConfig, device: Any) -> int | None:
    """The most tokens in a part of a batch. What is free on a GPU varies, so its size decides."""
    if device.type == "cpu" or config.hardware.tokens_at_once or not config.model.is_large:
        return config.tokens_at_once
    if device.type != "cuda":
        return None
    import torch

    return max(tokens_that_fit(config, torch.cuda.get_device_properties(device).total_memory), 1)


def tokens_that_fit(config: RunConfig, gpu_bytes: float) -> int:
    room = USABLE_SHARE * gpu_bytes * config.hardware.gpu_share - gpu_bytes_with(config, 0)
    room -= LOGITS_AT_ONCE * BYTES_PER_LOGIT
    return int(room // bytes_per_token(config))


def gpu_bytes_with(config: RunConfig, tokens: int) -> float:
    trained, frozen = sizes_of(config)
    return trained * GPU_BYTES_PER_WEIGHT + frozen + activation_bytes(config, tokens)


def activation_bytes(config: RunConfig, tokens: int) -> int:
    logits = (
        min(tokens * len(config.vocabulary), LOGITS_AT_ONCE) if config.vocabulary.is_large else 0
    )
    return tokens * bytes_per_token(config) + logits * BYTES_PER_LOGIT


def bytes_per_token(config: RunConfig) -> int:
    model, passes = config.model, config.method.passes_over_prompt(config.layout)
    each = BYTES_PER_ACTIVATION[config.precision] if model.is_large else TUNED_BYTES_PER_ACTIVATION
    return passes * model.n_layer * model.n_embd * each
