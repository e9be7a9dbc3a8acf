"""A model of GPT-2's size and lines of about GSM8k's lengths, for a machine with no network."""

import random
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from lyot_ray.model.architectures import quietly

END, UNKNOWN = "<|endoftext|>", "<|unknown|>"
OTHER_WORDS = (END, UNKNOWN, "<<", ">>", "###", "The", "answer", "is", ":", "+", "=")


def made_up_settings(folder: Path, *, is_small: bool) -> dict[str, Any]:
    """Writes both into the folder. The weights are random, and a token is a word."""
    sizes = {"vocab_size": 2000, "n_layer": 1, "n_embd": 24} if is_small else {}
    config = GPT2Config.from_dict(sizes | {"bos_token_id": 0, "eos_token_id": 0})
    words = [*OTHER_WORDS, *map(str, range(config.vocab_size - len(OTHER_WORDS)))]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, UNKNOWN))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    with quietly():
        PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=END).save_pretrained(folder)
        GPT2LMHeadModel(config).save_pretrained(folder)
    rng = random.Random(0)
    (lines := folder / "lines.txt").write_text("".join(_line(rng) for _ in range(400)))
    task = {"name": "texts", "train": str(lines)}
    return {"model.pretrained": str(folder), "task": task, "batch_size": 4 if is_small else 128}


def _line(rng: random.Random) -> str:
    question = " ".join(str(rng.randrange(1000)) for _ in range(int(rng.triangular(20, 130, 30))))
    terms = [rng.randrange(100) for _ in range(int(rng.triangular(2, 9, 2)))]
    steps = " ".join(f"<<{term}+{term}+1={2 * term + 1}>>" for term in terms)
    return f"{question}||{steps} #### {2 * terms[-1] + 1}\n"
