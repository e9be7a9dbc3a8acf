"""The figures on the lyot-star2x5 model card (Hugging Face: seyedparsa/lyot-star2x5)."""

from collections.abc import Mapping
from typing import Any

NOTE = "card: the model card's own figure, from one run of its 15M-parameter model."

_KEYS = ("curriculum", "loss", "staging", "staging.metric", "staging.threshold")
_USUAL = {
    "thought": "hidden",
    "curriculum.budget": "depth",
    "model.architecture": "gpt2",
    "model.looped": False,
}
_PUBLISHED = {
    "s2x5r-adaptive": (0.991, ("ring", "ce", "revisit", "acc", 0.45)),
    "s2x5rset-adaptive": (0.758, ("ring", "set", "revisit", "set_acc", 0.9)),
    "s2x5rgate-adaptive": (0.734, ("ring", "ce", "revisit", "set_acc", 0.9)),
    "s2x5r-clock": (0.497, ("ring", "ce", "clock", None, None)),
    "s2x5-clock": (0.493, ("path", "ce", "clock", None, None)),
    "s2x5-adaptive": (0.025, ("path", "ce", "revisit", "acc", 0.9)),
}


def published_accuracy(arm: str, settings: Mapping[str, Any]) -> float | None:
    """The card's figure, if the arm still has the card's task, method and thought."""
    accuracy, method = _PUBLISHED.get(arm, (None, None))
    task = tuple(settings.get(key) for key in ("task", "task.arms", "task.length"))
    matches = task == ("star", 2, 5) and method == tuple(settings.get(key) for key in _KEYS)
    is_as_usual = all(settings.get(key) == usual for key, usual in _USUAL.items())
    return accuracy if matches and is_as_usual else None
