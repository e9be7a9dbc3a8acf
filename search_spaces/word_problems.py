"""Do thoughts help distilgpt2 with problems in which each step needs the result of the last?

A problem is worked from left to right: "Take 8 plus 1 from 13 times 2." has the steps 9, 4 and 8.
`python search_spaces/word_problems.py` writes the problems to `data/word-problems/`.
"""

import json
import random
from pathlib import Path
from typing import Any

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


# How many problems of each length a file has. They are drawn in this order, and none comes twice.
FILES = {
    "validation": {5: 200},
    "test": {5: 1000},
    "longer": {6: 500},
    "train": {5: 16_000, 4: 3000, 3: 1000},
}


def problem(rng: random.Random, length: int) -> dict[str, Any]:
    """Drawn evenly from those whose results are all whole numbers from 1 to 12."""
    while True:
        numbers, names = [rng.choice(NUMBERS)], rng.choices(list(OPERATIONS), k=length)
        for name in names:
            numbers.append(OPERATIONS[name](numbers[-1]))
        if all(number in NUMBERS for number in numbers):
            first, *steps = (str(int(number)) for number in numbers)
            question = f"Take {first} {' '.join(names)}."
            return {"question": question, "steps": steps, "answer": steps[-1]}


def write_problems() -> None:
    rng, seen = random.Random(0), set()
    FOLDER.mkdir(parents=True, exist_ok=True)
    for file, counts in FILES.items():
        lines = []
        for length, count in counts.items():
            wanted = len(lines) + count
            while len(lines) < wanted:
                if (line := json.dumps(problem(rng, length))) not in seen:
                    seen.add(line)
                    lines.append(line)
        (FOLDER / f"{file}.jsonl").write_text("\n".join(lines) + "\n")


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
        "optimizer": {"lr": 7e-4, "clip": 1.0, "weight_decay": 0.01},
        "lr_schedule": {"name": "cosine-epochs", "epochs": 10},
        "reset_optimizer": "never",
        "precision": "bf16",
        "batch_size": 16,
        "steps_per_epoch": 100,
        "max_epochs": 10,
        "staging": "none",
        "tested": "best",
    },
    profiles=["pretrained"],
    arms={
        "written-steps": {"curriculum": "text"},
        "no-steps": {"curriculum": "remove", "max_latent_stage": 0},
        "codi": {"curriculum": "codi", "curriculum.thoughts": 4},
        # Whether CODI gains by its thoughts, or by its teacher alone.
        "codi-no-thoughts": {"curriculum": "codi", "curriculum.thoughts": 0},
        # Its thoughts take four passes, as those of `codi` do.
        "pccot": {"curriculum": "pccot", "curriculum.thoughts": 5, "curriculum.iterations": 3},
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
