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
    "codi": {"curriculum": "codi", "staging": "none"},
}
GATE, CLOCK = Threshold(threshold=0.9), Clock(epochs_per_stage=3)
arms = METHODS
space = SearchSpace(
    base={"task": DigitSum(length=8), "max_epochs": 30, "stall": None},
    profiles=["scratch"],
    seeds=5,
    arms=arms,
    comparisons=[
        Comparison(a="thoughts", b=other, seeds=5)
        for other in ("no-thoughts", "pause-tokens", "replace", "remove", "codi")
    ],
)
