"""The tokens: node ids first, then nine symbols."""

from dataclasses import dataclass

SYMBOLS = (
    "<|start-latent|>",
    "<|end-latent|>",
    "<|latent|>",
    "|",
    "[Q]",
    "[R]",
    "[A]",
    "<eos>",
    "<|no-answer|>",
)


@dataclass(frozen=True)
class Vocabulary:
    node_ids: int = 31

    def __len__(self) -> int:
        return self.node_ids + len(SYMBOLS)

    def __getitem__(self, symbol: str) -> int:
        return self.node_ids + SYMBOLS.index(symbol)

    def spell(self, token: int) -> str:
        return str(token) if token < self.node_ids else SYMBOLS[token - self.node_ids]
