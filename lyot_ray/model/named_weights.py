"""A pretrained model's weights under transformers' names, with rows for Coconut's three tokens."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from lyot_ray.errors import InputError
from lyot_ray.model.config import ModelConfig
from lyot_ray.tasks.tokens import Tokens
from lyot_ray.tasks.vocabulary import SYMBOLS

ADDED_TOKENS = SYMBOLS[:3]
NO_WEIGHT_OF_ITS_OWN = re.compile(r"embedding\.weight|.*\.(attn\.bias|masked_bias|inv_freq)")
"""Coconut's second name for the embeddings, and the constants that older transformers saved."""


def distinct_weights(model: Any) -> dict[str, Tensor]:
    """A tied head goes by its embedding's name."""
    firsts = {id(each): name for name, each in reversed(model.state_dict(keep_vars=True).items())}
    names = set(firsts.values())
    return {name: each for name, each in model.state_dict().items() if name in names}


def load_named_weights(model: Any, state: Mapping[str, Tensor], shape: ModelConfig) -> None:
    """The state may have rows for the added tokens, or as many as the pretrained model had."""
    tokens = shape.tokens
    assert tokens is not None
    first_added = len(tokens) - len(ADDED_TOKENS)
    own_rows = shape.description.get("rows", first_added)
    by_token = {each.data_ptr() for each in _by_token(model)}
    needs_added_rows = False
    for name, own in distinct_weights(model).items():
        if name not in state:
            raise InputError(f"it lacks {name}")
        given = state[name]
        if own.data_ptr() in by_token and len(own) != len(given) in (own_rows, first_added):
            known = min(len(given), first_added)
            own, given, needs_added_rows = own[:known], given[:known], True
        if given.shape != own.shape:
            raise InputError(f"its {name} is {list(given.shape)}, and not {list(own.shape)}")
        own.copy_(given)
    _check_all_are_used(model, state)
    if needs_added_rows:
        start_added_tokens(model, tokens, known)


@torch.no_grad()
def start_added_tokens(model: Any, tokens: Tokens, first: int | None = None) -> None:
    """Each row from `first` on, or else each added token's, becomes a copy of that of `<<`."""
    spelled = tokens.tokenizer.encode("<<", add_special_tokens=False).ids
    like = int(tokens.tokenizer.token_to_id("<<") or spelled[-1])
    rows = [tokens[symbol] for symbol in ADDED_TOKENS] if first is None else slice(first, None)
    for weight in _by_token(model):
        weight[rows] = weight[like].clone()


def _by_token(model: Any) -> list[Tensor]:
    layers = model.get_input_embeddings(), model.get_output_embeddings()
    return [weight for layer in layers for weight in layer.parameters()]


def _check_all_are_used(model: Any, state: Mapping[str, Tensor]) -> None:
    own = model.state_dict()
    names = {each.data_ptr(): name for name, each in distinct_weights(model).items()}
    for name, given in state.items():
        if name not in own and not NO_WEIGHT_OF_ITS_OWN.fullmatch(name):
            raise InputError(f"the model has no place for its weight {name}")
        twin = names[own[name].data_ptr()] if name in own else name
        if twin != name and not given.equal(state[twin]):
            raise InputError(f"its {name} differs from its {twin}, and the model ties the two")
