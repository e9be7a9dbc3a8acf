"""What a model makes of a batch, as the arrays that scores are computed from."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from lyot_ray.methods.batch import Batch
from lyot_ray.tasks.examples import ABSENT, Bools, Floats, Ints, widened


class Predictions(NamedTuple):
    probabilities: Floats
    """[row, label, token]. In place of the last label's, it has those of the answer's first token.

    A large vocabulary has too many tokens to list: it gives none, or on request only that last.
    """
    answer: Ints
    """[row, token], up to any end token."""
    confidence: Floats
    """The probability of that whole answer."""
    top: Ints
    """[row, label]: the likeliest token."""
    of_label: Floats
    """[row, label]: the label's probability."""
    thoughts: Ints
    """How many thoughts each row was fed."""
    written: Ints
    """[row, token]: all that the model wrote, of which `answer` is what is scored."""
    passes: Ints
    """How many passes through the model each row took, one after another."""

    @classmethod
    def of(
        cls, probabilities: Floats, label: Ints, answer: Ints, confidence: Floats, thoughts: Ints
    ) -> Self:
        """The predictions of a model that writes only its answer."""
        of_label = np.take_along_axis(probabilities, label[..., None], axis=2)[..., 0]
        top = probabilities.argmax(axis=2)
        return cls(probabilities, answer, confidence, top, of_label, thoughts, answer, thoughts + 1)

    @property
    def tokens(self) -> Ints:
        """How many tokens each row wrote, with any end token."""
        return np.asarray((self.written != ABSENT).sum(axis=1))

    @classmethod
    def joined(cls, parts: Sequence[Self], rows: Sequence[Ints]) -> Self:
        """The predictions for a whole batch, from those for the given rows of it."""
        answers, texts = (max(getattr(p, k).shape[1] for p in parts) for k in ("answer", "written"))
        parts = [
            part._replace(
                answer=widened(part.answer, answers), written=widened(part.written, texts)
            )
            for part in parts
        ]
        whole = cls(*map(np.concatenate, zip(*parts, strict=True)))
        return whole.rows(np.concatenate(rows).argsort())

    def rows(self, chosen: Ints | Bools) -> Self:
        return type(self)(*(each[chosen] for each in self))  # type: ignore[arg-type]


Predict = Callable[[Batch], Predictions]
