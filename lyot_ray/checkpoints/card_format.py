"""Weights in other people's formats: the model card's `.pt`, and the bare state that Meta saves."""

import pickle
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GPT2LMHeadModel

from lyot_ray.errors import InputError, refuse_lfs_pointer

PREFIX = "base_causallm."
BODY_KEY = re.compile(
    r"(?:module\.|_orig_mod\.|base_causallm\.|transformer\.)*((?:wte|wpe|h|ln_f)\..*)"
)
WRAPPERS = re.compile(r"^(module\.|_orig_mod\.|base_causallm\.)*")
OLD_MASK_BUFFERS = (".attn.bias", ".attn.masked_bias")


def is_torch_file(path: Path) -> bool:
    """Whether the file is torch's, and not a safetensors file, whose header follows its size."""
    with path.open("rb") as file:
        refuse_lfs_pointer(path, start := file.read(64))
    return start[8:9] != b"{"


def metas_weights(path: Path) -> dict[str, Tensor]:
    """A file's weights under transformers' names, out of any Coconut, DDP or compiled wrapper."""
    state = read_torch_file(path).items()
    return {WRAPPERS.sub("", str(k)): v for k, v in state if isinstance(v, Tensor)}


def read_torch_file(path: Path) -> dict[str, Any]:
    """Tensors and plain values only. Metrics are often NumPy scalars, which are plain enough."""
    numbers = [np.dtype(name) for name in ("float32", "float64", "int64")]
    scalars: list[Any] = [np.float64(0).__reduce__()[0], np.dtype, *map(type, numbers)]
    try:
        with torch.serialization.safe_globals(scalars), warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can raise nearly anything
        wanted = re.search(r"GLOBAL (\S+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and wanted:
            raise InputError(
                f"{path} is refused: it needs to unpickle {wanted[1]}, which could run arbitrary "
                "code; save only its tensors and plain values"
            ) from None
        raise InputError(f"{path} is truncated, or isn't a checkpoint of plain tensors") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} holds a {type(content).__name__}, and not a model's state")
    return content


def body_weights(state: Mapping[str, Any], source: Path) -> dict[str, Tensor]:
    """GPT-2's body in float32, from a state under any of the usual prefixes."""
    body = {
        found[1]: value.float()
        for key, value in state.items()
        if isinstance(value, Tensor) and (found := BODY_KEY.fullmatch(str(key)))
        if not key.endswith(OLD_MASK_BUFFERS)
    }
    if any(key not in body or body[key].ndim != 2 for key in ("wte.weight", "wpe.weight")):
        raise InputError(f"{source} holds no GPT-2 weights")
    for key, value in state.items():
        if str(key).endswith("lm_head.weight") and not torch.equal(
            value.float(), body["wte.weight"]
        ):
            raise InputError(f"{source} has an output layer that isn't tied to its embedding")
    return body


def card_state(gpt2: GPT2LMHeadModel) -> dict[str, Tensor]:
    state = {f"{PREFIX}{key}": value for key, value in gpt2.state_dict().items()}
    return {**state, "embedding.weight": state[f"{PREFIX}transformer.wte.weight"]}
