"""The warm-up's rows: random tokens, where the task is to copy what followed a token before."""

import numpy as np

from lyot_ray.tasks.examples import Floats, Ints
from lyot_ray.tasks.vocabulary import Vocabulary


def copying_rows(
    shape: tuple[int, int], ids: int, vocabulary: Vocabulary, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Rows of tokens, and [row, position, token]: how often each token followed this one earlier.

    The tokens are independent, so only a lookup by the last token can predict those counts.
    """
    alphabet = np.concatenate([np.arange(ids), np.arange(vocabulary.node_ids, len(vocabulary))])
    tokens = rng.choice(alphabet, size=shape)
    earlier_matches = np.tril(tokens[:, :, None] == tokens[:, None, :-1], -1).astype(np.float32)
    return tokens, earlier_matches @ np.eye(len(vocabulary), dtype=np.float32)[tokens[:, 1:]]
