"""The Coconut paper's methods, and CODI, on GSM8k with GPT-2. It wants a GPU.

It reads three files from `data/gsm8k/`, which `docs/text.md` says where to get.
"""

from lyot_ray import Clock, Comparison, SearchSpace

FILES = {"train": "train.txt", "validation": "valid.txt", "test": "test.txt"}
# Meta counts the text model as the three epochs of stage 0, among its 25.
COCONUT = {"init.arm": "text", "staging": Clock(start=1), "max_epochs": 22}
CONTROLS = ("no-steps", "pause-tokens", "pause-as-thought")

space = SearchSpace(
    base={
        "task": {"name": "texts"} | {key: f"data/gsm8k/{name}" for key, name in FILES.items()},
        "model.max_new_tokens": 64,
    },
    profiles=["pretrained"],
    arms={
        "text": {"curriculum": "text", "staging": "none", "reset_optimizer": "never"},
        "no-steps": {"curriculum": "remove", "staging": "none"},
        "pause-tokens": {"curriculum": "pause", "staging": "none"},
        "coconut": COCONUT,
        # The paper's control for feedback: the same stages, with pause tokens in place of thoughts.
        "pause-as-thought": COCONUT | {"curriculum": "pause"},
        "codi": {"curriculum": "codi", "staging": "none"},
    },
    comparisons=[Comparison(a="coconut", b=other) for other in CONTROLS],
)
