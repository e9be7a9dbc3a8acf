"""The model's shape, under transformers' names. Importing this loads no torch."""

import json
from collections.abc import Mapping
from functools import cache
from os.path import abspath, expanduser, isdir
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, ModelWrapValidatorHandler, field_validator, model_validator

from lyot_ray.cache import IN_MEMORY, cached
from lyot_ray.errors import InputError
from lyot_ray.settings import SOURCE, Config
from lyot_ray.tasks.spelling import Spelling
from lyot_ray.tasks.tokens import Tokens

GPT2 = "gpt2"
ONLY_GPT2 = ("position_std", "position_init", "mimetic_gain")
FOR_PRETRAINED = {
    "pretrained",
    "revision",
    "chat_template",
    "spelling",
    "lora",
    "max_new_tokens",
    "last_number",
    "dropout",
}
BASELINE = {"last_number": True, "max_new_tokens": 256}
"""The defaults of a model that is asked with no training."""
WIDE_FROM = 256
"""A narrower model gains little from a second thread."""
LOGITS_AT_ONCE = 1 << 25
"""The most that a loss holds at a time."""


class Lora(Config):
    """Low-rank adapters, which train in place of the model's own weights."""

    r: int = Field(16, ge=1, le=4096)
    alpha: float = Field(32.0, gt=0)
    dropout: float = Field(0.0, ge=0, lt=1)
    targets: str | tuple[str, ...] = Field("all", min_length=1)
    """`all` of the blocks' matrices, their `queries-values`, or the ends of layers' names."""
    embeddings: Literal["none", "special", "all"] = "none"
    """Which embeddings train too. `special` is those of the three added tokens and the end."""
    frozen: Literal["float32", "bf16"] = "float32"
    """What the blocks' frozen matrices are held in."""

    def computes_as(self, other: "Lora | None") -> bool:
        """Whether the other's trained weights would mean the same here."""
        shaping = ("r", "alpha", "targets", "embeddings")
        return other is not None and all(getattr(self, k) == getattr(other, k) for k in shaping)


class ModelConfig(Config):
    pretrained: str | None = Field(None, min_length=1)
    """A name on the Hub, or a folder. Its `source` hashes its weights and its tokenizer."""
    revision: str | None = Field(None, min_length=1)
    """A branch, tag or commit of that repository."""
    chat_template: bool = False
    """Whether a question is asked through the tokenizer's chat template, as a user's message."""
    spelling: Spelling | None = None
    """How questions, steps and answers are spelled for a tokenizer. None is Coconut's way."""
    max_new_tokens: int | None = Field(None, ge=1)
    """The most that a pretrained model may write. None is the task's longest text."""
    last_number: bool = False
    """Whether a text with no marker, or with no end, is answered by its last number."""
    architecture: str = GPT2
    """A `model_type` of transformers. `options` are other values of its config."""
    options: dict[str, JsonValue] | None = None
    lora: Lora | None = None
    looped: bool = False
    """Whether it runs its blocks again over the whole prompt, in place of each thought."""
    n_layer: int = Field(2, ge=1, le=96)
    n_head: int = Field(8, ge=1)
    n_embd: int = Field(768, ge=2, le=16_384)
    n_positions: int = Field(1024, ge=1, le=65_536)
    dropout: float | None = Field(0.1, ge=0, lt=1)
    """The rate of every dropout. None keeps a pretrained model's own."""
    init_std: float = Field(0.02, gt=0)
    """GPT-2 divides this by the root of twice the layers for the residual projections."""
    token_std: float | None = Field(None, gt=0)
    position_std: float | None = Field(None, gt=0)
    """The embeddings' deviations, where they differ from `init_std`."""
    final_gain: float = Field(1.0, gt=0)
    """The last norm's starting gain, which sets a thought's size beside a token's."""
    position_init: Literal["sinusoids"] | None = None
    """Position embeddings are trained either way. They start as noise, or as sinusoids."""
    mimetic_gain: float | None = Field(None, gt=0)
    """Attention starts orthogonal, with value times output at minus this times the identity."""

    _source: str | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _as_pretrained(cls, given: Any, build: ModelWrapValidatorHandler[Self]) -> Self:
        """Stored settings say it all already, and may outlive the model's files."""
        if not isinstance(given, dict) or not (name := given.get("pretrained")):
            return build(given)
        if SOURCE not in given and isinstance(name, str | Path):
            from lyot_ray.model.pretrained import described

            name = abspath(expanduser(name)) if isdir(expanduser(name)) else str(name)
            own = described(name, given.get("revision") and str(given["revision"]))
            for key in given.keys() & cls.model_fields.keys() - FOR_PRETRAINED:
                if given[key] != own.get(key, cls.model_fields[key].default):
                    raise ValueError(f"a pretrained model has its own {key}, which can't be set")
            given = {"dropout": None} | given | own | {"pretrained": name}
        built = build(given)
        built._source = given.get(SOURCE)
        return built

    @model_validator(mode="after")
    def _only_pretrained_has_them(self) -> Self:
        if not self.pretrained and (self.dropout is None or self.max_new_tokens):
            raise ValueError("only a pretrained model has max_new_tokens, or its own dropout")
        if not self.pretrained and self.last_number:
            raise ValueError("only a pretrained model writes the free text that last_number reads")
        if not self.pretrained and (self.revision or self.chat_template or self.spelling):
            raise ValueError(
                "only a pretrained model has a revision, a chat template or a spelling"
            )
        return self

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.n_embd % self.n_head:
            raise ValueError(f"n_head={self.n_head} doesn't divide the width n_embd={self.n_embd}")
        return self

    @field_validator("spelling")
    @classmethod
    def _none_if_usual(cls, spelling: Spelling | None) -> object:
        return None if spelling is None or spelling.is_usual() else spelling

    @field_validator("options")
    @classmethod
    def _none_if_empty(cls, options: dict[str, JsonValue] | None) -> object:
        return options or None

    @model_validator(mode="after")
    def _architecture_has_them(self) -> Self:
        if self.architecture == GPT2:
            return self
        for name in ONLY_GPT2:
            if getattr(self, name) is not None:
                raise ValueError(f"only GPT-2 has {name}, and {self.architecture} would ignore it")
        return self

    @property
    def is_stock_gpt2(self) -> bool:
        return self.architecture == GPT2 and not self.options and not self.pretrained

    @property
    def has_tuned_loop(self) -> bool:
        return self.is_stock_gpt2 and not self.looped and not self.lora

    @property
    def is_large(self) -> bool:
        """Whether it wants a GPU, a check of memory, and a limit on the tokens of a pass."""
        return bool(self.pretrained)

    @property
    def has_long_epochs(self) -> bool:
        """Whether its epochs take so long that a run must be able to go on from any step."""
        return bool(self.pretrained)

    @property
    def named_by(self) -> str:
        """The setting that chooses its layers, with its value."""
        if self.pretrained:
            return f"model.pretrained={self.pretrained}"
        return f"model.architecture={self.architecture}"

    @classmethod
    def shows_in_weights(cls, settings: Mapping[str, Any]) -> bool:
        """Whether those settings are of a plain GPT-2, whose weights show their own shape."""
        is_gpt2 = settings.get("architecture", GPT2) == GPT2
        return is_gpt2 and not any(map(settings.get, ("options", "looped", "pretrained", "lora")))

    def source(self) -> str | None:
        return self._source

    @property
    def description(self) -> dict[str, Any]:
        """The saved config and tokenizer, as `pretrained.py` writes them, or else nothing."""
        return self._parsed()[0] if self.pretrained else {}

    @property
    def tokens(self) -> Tokens | None:
        """The vocabulary of its tokenizer, if it has one."""
        return self._parsed()[1] if self.pretrained else None

    @property
    def weights_key(self) -> str | None:
        """The name under which a sweep caches its first weights, unless they are random."""
        return f"{description_key(str(self._source))}-weights" if self.pretrained else None

    @property
    def weights(self) -> int:
        """About how many weights the model has."""
        blocks = 12 * self.n_layer * self.n_embd**2
        return int(self.description["weights"]) if self.pretrained else blocks

    def without_adapters(self) -> Self:
        return self.model_copy(update={"lora": None})

    def miniature(self) -> Self:
        """A pretrained model's layers and tokens at a small width, to try code on."""
        return self.model_copy(update={"n_embd": 4 * self.n_head} if self.pretrained else {})

    def _parsed(self) -> tuple[dict[str, Any], Tokens]:
        if (key := description_key(str(self._source))) not in IN_MEMORY:
            from lyot_ray.model.pretrained import loaded_again

            cached(key, lambda: loaded_again(self)[0])
        return _parsed(key, self.chat_template, self.spelling, self.last_number)


def has_tokenizer(settings: Mapping[str, Any]) -> bool:
    """Whether the model of those settings has one, which can be told without its files."""
    return bool(settings["pretrained"])


def with_description_cached(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's settings, less its model's description, which then needs no network."""
    settings = dict(recorded)
    if description := settings.pop("pretrained", None):
        IN_MEMORY.setdefault(description_key(settings["model"][SOURCE]), description.encode())
    return settings


def description_key(source: str) -> str:
    return f"model-{source.partition(':')[2]}"


@cache
def _parsed(
    key: str, chat_template: bool, spelling: Spelling | None, last_number: bool
) -> tuple[dict[str, Any], Tokens]:
    description, chat = json.loads(IN_MEMORY[key]), None
    if chat_template and not (chat := description.get("chat")):
        raise InputError(
            "model.chat_template is set, but the tokenizer has no chat template for a message"
        )
    tokens = Tokens.of(description["tokenizer"], description["end"], chat, spelling)
    return description, tokens.read_by_last_number() if last_number else tokens
