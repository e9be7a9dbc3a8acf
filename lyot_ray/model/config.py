"""The model's shape, under transformers' names. Importing this loads no torch."""

from typing import Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from lyot_ray.settings import Config

GPT2 = "gpt2"
ONLY_GPT2 = ("position_std", "position_init", "mimetic_gain")
WIDE_FROM = 256
"""A narrower model gains little from a second thread."""


class ModelConfig(Config):
    architecture: str = GPT2
    """A `model_type` of transformers. `options` are other values of its config."""
    options: dict[str, JsonValue] | None = None
    looped: bool = False
    """Whether it runs its blocks again over the whole prompt, in place of each thought."""
    n_layer: int = Field(2, ge=1, le=96)
    n_head: int = Field(8, ge=1)
    n_embd: int = Field(768, ge=2, le=16_384)
    n_positions: int = Field(1024, ge=1, le=65_536)
    dropout: float = Field(0.1, ge=0, lt=1)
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

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.n_embd % self.n_head:
            raise ValueError(f"n_head={self.n_head} doesn't divide the width n_embd={self.n_embd}")
        return self

    @field_validator("options")
    @classmethod
    def _none_if_empty(cls, options: dict[str, JsonValue] | None) -> object:
        return options or None

    @model_validator(mode="after")
    def _architecture_has_them(self) -> Self:
        for name in ONLY_GPT2 if self.architecture != GPT2 else ():
            if getattr(self, name) is not None:
                raise ValueError(f"only GPT-2 has {name}, and {self.architecture} would ignore it")
        return self

    @property
    def is_stock_gpt2(self) -> bool:
        return self.architecture == GPT2 and not self.options

    @property
    def has_tuned_loop(self) -> bool:
        return self.is_stock_gpt2 and not self.looped
