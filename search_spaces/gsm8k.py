"""The field's methods on GSM8k with GPT-2, each under its paper's recipe. It wants a GPU.

It reads three files from `data/gsm8k/`, which `docs/studies/gsm8k.md` says where to get.
"""

from lyot_ray import Clock, Comparison, SearchSpace

FILES = {"train": "train.txt", "validation": "valid.txt", "test": "test.txt"}
# Meta counts the text model as the three epochs of stage 0, among its 25.
COCONUT = {"init.arm": "text", "staging": Clock(start=1), "max_epochs": 22}
# CoLaR starts from a model of written steps that has its spelling and its adapters.
COLARS_TEXT = {
    "curriculum": "text",
    "staging": "none",
    "model.spelling": "colar",
    "model.lora": {"r": 128, "alpha": 32, "targets": "queries-values"},
    "reset_optimizer": "never",
    "batch_size": 256,
}
COLAR = {"curriculum": "colar", "init.arm": "colars-text"}

ARMS = {
    "text": {"curriculum": "text", "staging": "none", "reset_optimizer": "never"},
    "no-steps": {"curriculum": "remove", "staging": "none"},
    "pause-tokens": {"curriculum": "pause", "staging": "none"},
    "coconut": COCONUT,
    # The paper's control for feedback: the same stages, with pause tokens in place of thoughts.
    "pause-as-thought": COCONUT | {"curriculum": "pause"},
    "codi": {"curriculum": "codi"},
    # Whether CODI gains by its thoughts, or by its teacher alone.
    "codi-no-thoughts": {"curriculum": "codi", "curriculum.thoughts": 0},
    "pccot": {"curriculum": "pccot"},
    "sim-cot": {"curriculum": "sim-cot"},
    "colars-text": COLARS_TEXT,
    "colar": COLAR,
    "colar-likelihood": COLAR | {"curriculum.likelihood": True},
    "grpo": {"curriculum": "grpo", "init.arm": "colar-likelihood", "max_epochs": 1},
}
PAIRS = [
    *(("coconut", control) for control in ("no-steps", "pause-tokens", "pause-as-thought")),
    ("codi", "codi-no-thoughts"),
    ("pccot", "codi"),
    ("sim-cot", "codi"),
    ("grpo", "colar-likelihood"),
]

space = SearchSpace(
    base={
        "task": {"name": "texts"} | {key: f"data/gsm8k/{name}" for key, name in FILES.items()},
        "model.max_new_tokens": 64,
    },
    profiles=["pretrained"],
    seeds=6,  # the first look at which seven comparisons can decide
    arms=ARMS,
    comparisons=[Comparison(a=a, b=b) for a, b in PAIRS],
)
