"""The accuracies on GSM8k that the methods' papers report, for the bundled spaces' arms."""

from collections.abc import Mapping
from typing import Any

NOTE = "paper: the accuracy that the method's paper reports for this model."

_GPT2, _LLAMA = "openai-community/gpt2", "meta-llama/Llama-3.2-1B-Instruct"
_PUBLISHED = {
    (_GPT2, "text", "text"): 0.429,
    (_GPT2, "no-steps", "remove"): 0.165,
    (_GPT2, "coconut", "replace"): 0.341,
    (_GPT2, "pause-as-thought", "pause"): 0.241,
    (_GPT2, "codi", "codi"): 0.437,
    (_GPT2, "pccot", "pccot"): 0.495,
    (_GPT2, "sim-cot", "sim-cot"): 0.426,
    (_LLAMA, "sim-cot", "sim-cot"): 0.561,
    (_LLAMA, "colar", "colar"): 0.401,
}


def published_accuracy(arm: str, settings: Mapping[str, Any]) -> float | None:
    """The paper's figure, if the arm still has the space's files, model and method."""
    files = (str(settings.get(f"task.{split}")) for split in ("train", "test"))
    if not all(map(str.endswith, files, ("gsm8k/train.txt", "gsm8k/test.txt"))):
        return None
    model, method = (str(settings.get(key)) for key in ("model.pretrained", "curriculum"))
    return _PUBLISHED.get((model, arm, method))
