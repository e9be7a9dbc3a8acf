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
    "codi": {"curriculum": "codi-rows", "staging": "none"},
}
GATE, CLOCK = Threshold(threshold=0.9), Clock(epochs_per_stage=3)
# What `sequences_tuning` chose: the fewest steps to solve, or else the best validation accuracy.
TUNED = {
    "thoughts": {"optimizer.matrix_lr": 4e-3, "staging": GATE},
    "no-thoughts": {"optimizer.matrix_lr": 8e-3},
    "pause-tokens": {"optimizer.matrix_lr": 2e-3, "staging": GATE},
    "text": {"optimizer.matrix_lr": 8e-3},
    "replace": {"optimizer.matrix_lr": 4e-3, "staging": GATE},
    "remove": {"optimizer.matrix_lr": 8e-3, "staging": GATE},
    "codi": {"optimizer.matrix_lr": 2e-3},
}

space = SearchSpace(
    base={"task": DigitSum(length=8), "max_epochs": 30, "stall": None},
    profiles=["scratch"],
    seeds=5,
    arms={arm: METHODS[arm] | TUNED[arm] for arm in METHODS},
    comparisons=[
        Comparison(a="thoughts", b=other, seeds=5)
        for other in ("no-thoughts", "pause-tokens", "replace", "remove", "codi")
    ],
)
