"""transformers' GPT-2, with the ways to start its weights that the narrow profiles need."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import GPT2LMHeadModel

from lyot_ray.model.architectures import transformers_config
from lyot_ray.model.config import ModelConfig
from lyot_ray.tasks.vocabulary import Vocabulary

FREQUENCIES = (1.2, 0.03)
"""Radians a position. Even spacing leaves many that are fast enough to tell neighbours apart."""


def build_gpt2(config: ModelConfig, vocabulary: Vocabulary, seed: int = 0) -> GPT2LMHeadModel:
    gpt2_config: Any = transformers_config(config, vocabulary)
    if config.looped and gpt2_config.activation_function == "gelu_new":
        gpt2_config.activation_function = "gelu_pytorch_tanh"  # the same function, in one kernel
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        gpt2 = GPT2LMHeadModel(gpt2_config)
        if config.mimetic_gain is not None:
            for block in gpt2.transformer.h:
                _mimetic_init(block.attn, config.init_std, config.mimetic_gain)
    with torch.no_grad():
        body = gpt2.transformer
        body.wte.weight *= (config.token_std or config.init_std) / config.init_std
        if config.position_init == "sinusoids":
            body.wpe.weight.copy_(config.init_std * _sinusoids(config.n_positions, config.n_embd))
        body.wpe.weight *= (config.position_std or config.init_std) / config.init_std
        body.ln_f.weight *= config.final_gain
    return gpt2


def _sinusoids(positions: int, width: int) -> Tensor:
    """[position, width], with a mean square of 1."""
    angles = torch.arange(positions)[:, None] * torch.linspace(*FREQUENCIES, -(-width // 2))
    return 2**0.5 * torch.cat([angles.sin(), angles.cos()], dim=1)[:, :width]


@torch.no_grad()
def _mimetic_init(attention: Any, std: float, gain: float) -> None:
    """A head passes on what it reads. Where it reads is random: no token or place is chosen."""
    width = attention.embed_dim
    query, key, value = (nn.init.orthogonal_(torch.empty(width, width)) for _ in range(3))
    scale = std * width**0.5  # of a Gaussian matrix with that deviation
    value *= (2 * gain) ** 0.5  # the output gets half of that, as in GPT-2's own two layers
    attention.c_attn.weight.copy_(torch.cat([scale * query, scale * key, value], dim=1))
    attention.c_proj.weight.copy_(-value.T / 2)
