"""The model's shape, under transformers' names. Importing this loads no torch."""

from typing import Literal, Self

from pydantic import Field, model_validator

from lyot_ray.settings import Config


class ModelConfig(Config):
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
