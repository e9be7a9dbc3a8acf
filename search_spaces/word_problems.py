"""Do thoughts help distilgpt2 with problems in which each step needs the result of the last?

`python search_spaces/word_problems.py` writes the problems to `data/word-problems/`.
"""

import json
import random
from pathlib import Path

from lyot_ray import Comparison, SearchSpace

FOLDER = Path("data/word-problems")
NUMBERS = range(1, 13)
OPERATIONS = {
    **{f"plus {k}": lambda n, k=k: n + k for k in (1, 2, 3)},
    **{f"minus {k}": lambda n, k=k: n - k for k in (1, 2, 3)},
    "times 2": lambda n: n * 2,
    "over 2": lambda n: n / 2,
    "from 13": lambda n: 13 - n,
}


def problems(length: int) -> list[dict[str, object]]:
    """Every problem of that many operations whose results are all whole numbers from 1 to 12."""
    chains = [(f"Take {n}", [n]) for n in NUMBERS]
    for _ in range(length):
        chains = [
            (f"{words}, {name}", [*numbers, int(operation(numbers[-1]))])
            for words, numbers in chains
            for name, operation in OPERATIONS.items()
            if operation(numbers[-1]) in NUMBERS
        ]
    return [
        {
            "question": f"{words}.",
            "steps": [str(n) for n in numbers[1:]],
            "answer": str(numbers[-1]),
        }
        for words, numbers in chains
    ]


def write_problems() -> None:
    """The held-out problems have four steps, and the benchmark's have five."""
    rng = random.Random(0)
    rng.shuffle(of_four := problems(4))
    files = {
        "validation": of_four[:200],
        "test": of_four[200:1200],
        "train": of_four[1200:] + problems(3) + problems(2),
        "longer": rng.sample(problems(5), 500),
    }
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name, records in files.items():
        (FOLDER / f"{name}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))


space = SearchSpace(
    name="word-problems",
    # All arms have this one recipe, in place of their papers' own.
    base={
        "task": {"name": "texts"}
        | {split: f"{FOLDER}/{split}.jsonl" for split in ("train", "validation", "test")},
        "task.benchmarks": {"longer": f"{FOLDER}/longer.jsonl"},
        "model": {"pretrained": "distilbert/distilgpt2", "dropout": 0, "max_new_tokens": 12},
        "model.lora": {"r": 32, "alpha": 32, "dropout": 0},
        "model.spelling": {"name": "coconut", "question": "{question}", "step": " {step}"},
        "optimizer": {"lr": 2e-3, "clip": 1.0, "weight_decay": 0.01},
        "lr_schedule": {"name": "cosine-epochs", "epochs": 10},
        "reset_optimizer": "never",
        "precision": "float32",
        "batch_size": 16,
        "steps_per_epoch": 100,
        "max_epochs": 10,
        "staging": "none",
        "tested": "best",
    },
    profiles=["pretrained"],
    arms={
        "written-steps": {"curriculum": "text"},
        "no-steps": {"curriculum": "remove"},
        "codi": {"curriculum": "codi", "curriculum.thoughts": 3},
        # Whether CODI gains by its thoughts, or by its teacher alone.
        "codi-no-thoughts": {"curriculum": "codi", "curriculum.thoughts": 0},
        # Its thoughts take three passes, as those of `codi` do.
        "pccot": {"curriculum": "pccot", "curriculum.thoughts": 4, "curriculum.iterations": 2},
    },
    seeds=5,  # the fewest with which four comparisons can be decided
    comparisons=[
        Comparison(a="codi", b="no-steps"),
        Comparison(a="codi", b="codi-no-thoughts"),
        Comparison(a="pccot", b="codi-no-thoughts"),
        Comparison(a="written-steps", b="codi"),
    ],
)

if __name__ == "__main__":
    write_problems()
