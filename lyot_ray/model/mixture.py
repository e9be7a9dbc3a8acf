"""The module of the thought `mixture`."""

from typing import Any

import torch
from torch import Tensor, nn


class TokenMixture(nn.Module):
    def __init__(self, model: Any, temperature: float, teacher_forcing: bool) -> None:
        super().__init__()
        self.embedding, self.head = model.get_input_embeddings(), model.get_output_embeddings()
        self.temperature, self.teacher_forcing = temperature, teacher_forcing

    def forward(self, hidden: Tensor) -> Tensor:
        return self._mixed((self.head(hidden) / self.temperature).softmax(dim=-1))

    def of_labels(self, valid: Tensor) -> Tensor:
        shares = valid.to(self.embedding.weight.dtype)
        return self._mixed(shares / shares.sum(dim=-1, keepdim=True))

    def _mixed(self, shares: Tensor) -> Tensor:
        # Some architectures scale an embedding as they look it up.
        tokens: Tensor = self.embedding(torch.arange(shares.shape[-1], device=shares.device))
        return shares @ tokens
