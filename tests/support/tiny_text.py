"""A tiny "pretrained" model with its tokenizer, and sums for it, so that no test downloads."""

from itertools import product
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from lyot_ray import cache
from lyot_ray.model import config as model_config
from lyot_ray.model import pretrained
from lyot_ray.tasks import task, texts

SIZES = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 96},
    "llama": {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    | {"num_key_value_heads": 2, "intermediate_size": 64, "max_position_embeddings": 96},
}
SIZES["opt"] = {"hidden_size": 32, "word_embed_proj_dim": 32, "ffn_dim": 64}
SIZES["opt"] |= {"num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 96}
SIZES["qwen2"] = SIZES["llama"]
SIZES["qwen3"] = SIZES["qwen2"] | {"head_dim": 8}
SIZES["mistral"] = SIZES["llama"] | {"sliding_window": 6}


def lines():
    """Of one to three steps, and of several lengths."""
    found = []
    for a, b, c in product(range(1, 7), repeat=3):
        terms = [a, b, c, a][: 2 + (a + b + c) % 3]
        sums = [sum(terms[: k + 1]) for k in range(len(terms))]
        steps = " ".join(f"<<{s}+{t}={s + t}>>" for s, t in zip(sums, terms[1:], strict=False))
        found.append(
            f"Case {a}{b}{c}: add {' and '.join(map(str, terms))}.||{steps} #### {sums[-1]}"
        )
    return found


def save_model(folder, architecture="gpt2", seed=0, positions=None):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "show_progress": False}
    trainer = trainers.BpeTrainer(vocab_size=290, special_tokens=["</s>", "<s>"], **options)
    tokenizer.train_from_iterator([line.replace("####", "\n###") for line in lines()], trainer)
    if architecture != "gpt2":
        start = [("<s>", 1)]
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=start)
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>", bos_token="<s>")
    wrapped.save_pretrained(folder)
    tokens = {"vocab_size": len(wrapped), "eos_token_id": 0, "bos_token_id": 1}
    config = AutoConfig.for_model(
        architecture, initializer_range=0.1, **SIZES[architecture], **tokens
    )
    config.max_position_embeddings = positions or config.max_position_embeddings
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)


def settings_in(folder, architecture="gpt2", positions=None):
    """For the `pretrained` profile: 42 lines to train on, in five batches and a part of one."""
    folder, every = Path(folder), lines()[::3]
    folder.mkdir(exist_ok=True)
    parts = {"train": every[:42], "validation": every[42:56], "test": every[56:]}
    for name, own in parts.items():
        (folder / f"{name}.txt").write_text("\n".join(own) + "\n")
    return {
        "task": {"name": "texts"} | {name: str(folder / f"{name}.txt") for name in parts},
        "model.pretrained": save_model(folder / architecture, architecture, positions=positions),
        "model.max_new_tokens": 32,
        "optimizer.lr": 3e-3,
        "batch_size": 8,
        "max_epochs": 4,
        "staging": {"name": "clock", "epochs_per_stage": 1},
    }


def forget_what_was_loaded():
    """As in a new process."""
    for clear in (
        cache.IN_MEMORY.clear,
        model_config._parsed.cache_clear,
        texts._splits.cache_clear,
    ):
        clear()
    task._surveys.clear()
    pretrained._described.cache_clear()
