"""transformers' GPT-2, which owns the weights."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

from lyot_ray.model.config import ModelConfig
from lyot_ray.tasks.vocabulary import Vocabulary


def build_gpt2(config: ModelConfig, vocabulary: Vocabulary, seed: int = 0) -> GPT2LMHeadModel:
    """A model on the CPU whose random weights depend on its shape and the seed alone."""
    gpt2_config = GPT2Config(
        vocab_size=len(vocabulary),
        n_layer=config.n_layer,
        n_head=config.n_head,
        n_embd=config.n_embd,
        n_positions=config.n_positions,
        embd_pdrop=config.dropout,
        attn_pdrop=config.dropout,
        resid_pdrop=config.dropout,
        initializer_range=config.init_std,
        bos_token_id=vocabulary["<eos>"],
        eos_token_id=vocabulary["<eos>"],
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        gpt2 = GPT2LMHeadModel(gpt2_config)
    with torch.no_grad():
        body = gpt2.transformer
        body.wte.weight *= (config.token_std or config.init_std) / config.init_std
        body.wpe.weight *= (config.position_std or config.init_std) / config.init_std
        body.ln_f.weight *= config.final_gain
    return gpt2
