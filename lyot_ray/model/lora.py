"""LoRA through peft, with the few embeddings that a recipe trains beside it."""

import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from lyot_ray.errors import InputError
from lyot_ray.model.casting import autocast_type
from lyot_ray.model.config import Lora
from lyot_ray.tasks.vocabulary import Vocabulary

ADAPTER = "default"
QUERIES_AND_VALUES = (("q_proj", "v_proj"), ("c_attn",), ("query_key_value",), ("qkv_proj",))
"""Their layers' names in various architectures. All but the first hold the keys too."""
SPECIAL_TOKENS = ("<|start-latent|>", "<|end-latent|>", "<|latent|>", "<eos>")


def add_adapters(causal_lm: Any, lora: Lora, vocabulary: Vocabulary, seed: int) -> None:
    """Freezes the model, and adds adapters that change nothing until they train."""
    from peft import inject_adapter_in_model

    matrices, settings = _matrices(causal_lm), adapters_config(causal_lm, lora)
    causal_lm.requires_grad_(False)
    # peft warns as it works out that GPT-2's matrices are transposed.
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        torch.default_generator.manual_seed(seed)
        inject_adapter_in_model(settings, causal_lm, ADAPTER)
    embeddings, head = causal_lm.get_input_embeddings(), causal_lm.get_output_embeddings()
    if lora.embeddings == "all":
        embeddings.requires_grad_(True)
        head.requires_grad_(True)
    elif lora.embeddings == "special":
        trained = SpecialEmbeddings(embeddings, [vocabulary[each] for each in SPECIAL_TOKENS])
        causal_lm.set_input_embeddings(trained)
        if head.weight is embeddings.weight:
            causal_lm.set_output_embeddings(TiedHead(head, trained))
    if lora.frozen == "bf16":
        for layer in matrices.values():
            layer.to(torch.bfloat16).register_forward_pre_hook(_to_own_precision)
            layer.register_forward_hook(_to_full_precision)


def adapters_config(causal_lm: Any, lora: Lora) -> Any:
    from peft import LoraConfig

    return LoraConfig(
        r=lora.r,
        lora_alpha=lora.alpha,  # type: ignore[arg-type]
        lora_dropout=lora.dropout,
        target_modules=_targets(list(_matrices(causal_lm)), lora.targets),
    )


def plain_name(name: str) -> str:
    """The name that a weight has in a model with no adapters."""
    return name.replace(".base_layer.", ".")


def is_adapted(layer: nn.Module) -> bool:
    """Whether it is peft's wrapper around a matrix."""
    return hasattr(layer, "lora_A") and hasattr(layer, "base_layer")


def is_adapters(name: str) -> bool:
    return ".lora_" in name or name.endswith(".changes")


def changes(causal_lm: Any) -> Iterator[tuple[str, Tensor]]:
    """What training has added to each frozen weight, by its plain name."""
    for name, module in causal_lm.named_modules():
        if is_adapted(module):
            yield f"{name}.weight", module.get_delta_weight(ADAPTER)
        elif isinstance(module, SpecialEmbeddings):
            zeros = torch.zeros_like(module.weight)
            yield f"{name}.weight", zeros.index_add_(0, module.tokens, module.changes)


class SpecialEmbeddings(nn.Module):
    """Frozen embeddings, with a trained change to a few tokens'.

    peft's own would copy the whole matrix in every pass, of which there is one for each thought.
    """

    tokens: Tensor

    def __init__(self, base_layer: Any, tokens: list[int]) -> None:
        super().__init__()
        self.base_layer = base_layer
        self.register_buffer("tokens", torch.tensor(tokens), persistent=False)
        self.changes = nn.Parameter(torch.zeros(len(tokens), base_layer.embedding_dim))

    @property
    def weight(self) -> Tensor:
        return self.base_layer.weight

    def forward(self, tokens: Tensor) -> Tensor:
        chosen = (tokens[..., None] == self.tokens)[..., None]
        scale = getattr(self.base_layer, "embed_scale", 1.0)  # some scale what they look up
        return self.base_layer(tokens) + scale * (chosen * self.changes).sum(dim=-2)


class TiedHead(nn.Module):
    tokens: Tensor

    def __init__(self, base_layer: Any, embeddings: SpecialEmbeddings) -> None:
        super().__init__()
        self.base_layer, self.changes = base_layer, embeddings.changes
        self.register_buffer("tokens", embeddings.tokens, persistent=False)

    @property
    def weight(self) -> Tensor:
        return self.base_layer.weight

    def forward(self, states: Tensor) -> Tensor:
        return self.with_changes(self.base_layer(states), states)

    def with_changes(self, logits: Tensor, states: Tensor) -> Tensor:
        return logits.index_add_(-1, self.tokens, states @ self.changes.T)


def _matrices(causal_lm: Any) -> dict[str, nn.Module]:
    in_body = set(causal_lm.base_model.modules())
    layers = causal_lm.named_modules()
    return {name: m for name, m in layers if m in in_body and isinstance(m, nn.Linear | Conv1D)}


def _targets(names: list[str], wanted: str | tuple[str, ...]) -> list[str]:
    def ending_in(end: str) -> list[str]:
        return [name for name in names if f".{name}".endswith(f".{end}")]

    if wanted == "all":
        return names
    ends = (wanted,) if isinstance(wanted, str) else wanted
    if wanted == "queries-values":
        ends = next((each for each in QUERIES_AND_VALUES if all(map(ending_in, each))), ends)
    for end in ends:
        if not ending_in(end):
            known = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in names))
            raise InputError(f"model.lora.targets has {end!r}, which matches none of {known}")
    return [name for end in ends for name in ending_in(end)]


def _to_own_precision(layer: Any, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].to(layer.weight.dtype)


def _to_full_precision(layer: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    if autocast_type(output):
        return output
    return output.to(torch.promote_types(output.dtype, torch.float32))
