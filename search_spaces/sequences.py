"""The field's methods on sums of eight digits: the same prompts, initial weights and budget.

For four digits, add `--set task.length=4 --name sequences-4`.
"""

from lyot_ray import Clock, Comparison, DigitSum, SearchSpace, Threshold

METHODS = {
    "thoughts": {},
    "no-thoughts": {"max_latent_stage": 0, "staging": "none"},
    "pause-tokens": {"curriculum": "pause"},
    "text": {"curriculum": "text", "staging": "none"},
    "replace": {"curriculum": "replace"},
    "remove": {"curriculum": "remove"},
    "codi-rows": {"curriculum": "codi-rows", "staging": "none"},
    "codi": {"curriculum": "codi", "staging": "none"},
    "pccot": {"curriculum": "pccot", "staging": "none"},
    "sim-cot": {"curriculum": "sim-cot", "staging": "none"},
    "colar": {"curriculum": "colar", "staging": "none"},
    "colar-likelihood": {"curriculum": "colar", "curriculum.likelihood": True, "staging": "none"},
}
# It goes on from another arm, at a far lower rate and with eight samples of each prompt.
GRPO = {
    "curriculum": "grpo",
    "init.arm": "colar-likelihood",
    "staging": "none",
    "optimizer": "adamw",
    "lr_schedule": None,
    "max_epochs": 5,
}
GATE, CLOCK = Threshold(threshold=0.9), Clock(epochs_per_stage=3)
# What the tuning spaces chose: the fewest steps to solve, or else the best validation accuracy.
TUNED = {
    "thoughts": {"optimizer.matrix_lr": 4e-3, "staging": GATE},
    "no-thoughts": {"optimizer.matrix_lr": 8e-3},
    "pause-tokens": {"optimizer.matrix_lr": 2e-3, "staging": GATE},
    "text": {"optimizer.matrix_lr": 8e-3},
    "replace": {"optimizer.matrix_lr": 4e-3, "staging": GATE},
    "remove": {"optimizer.matrix_lr": 8e-3, "staging": GATE},
    "codi-rows": {"optimizer.matrix_lr": 2e-3},
    "codi": {"optimizer.matrix_lr": 2e-3},
    "pccot": {"optimizer.matrix_lr": 4e-3},
    "sim-cot": {"optimizer.matrix_lr": 2e-3},
    "colar": {"optimizer.matrix_lr": 4e-3},
    "colar-likelihood": {"optimizer.matrix_lr": 2e-3},
    "grpo": {"optimizer.lr": 3e-4},
}

space = SearchSpace(
    base={"task": DigitSum(length=8), "max_epochs": 30, "stall": None},
    profiles=["scratch"],
    seeds=5,
    arms={arm: own | TUNED[arm] for arm, own in (METHODS | {"grpo": GRPO}).items()},
    comparisons=[
        Comparison(a="thoughts", b=other, seeds=5)
        for other in ("no-thoughts", "pause-tokens", "replace", "remove", "codi-rows")
    ],
)
