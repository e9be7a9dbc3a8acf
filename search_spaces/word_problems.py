"""Small sums in words, which distilgpt2 learns on two cores.

`python search_spaces/word_problems.py` writes the problems to `data/word-problems/`.
"""

import json
import random
from pathlib import Path

from lyot_ray import Clock, SearchSpace

FOLDER = Path("data/word-problems")
SIZES = {"train": 1600, "validation": 100, "test": 500}
MOST = 20
NAMES = {"Ann": "She", "Eve": "She", "Kim": "She", "Bob": "He", "Tom": "He", "Max": "He"}
THINGS = ["pens", "eggs", "cards", "coins", "books", "cups"]
VERBS = {"+": ["gets", "finds", "buys"], "-": ["loses", "sells", "drops"]}


def problem(rng: random.Random) -> tuple[tuple[int, ...], dict[str, object]]:
    """Its numbers, and its record. It has two or three steps, and every total is 1 to `MOST`."""
    name, total = rng.choice(list(NAMES)), rng.randint(1, 10)
    opening, numbers, events, steps = f"{name} has {total} {rng.choice(THINGS)}.", [total], [], []
    for _ in range(rng.choice([2, 3])):
        change = rng.choice([c for c in range(-5, 6) if c and 1 <= total + c <= MOST])
        sign = "+" if change > 0 else "-"
        events.append(f"{rng.choice(VERBS[sign])} {abs(change)}")
        steps.append(f"{total} {sign} {abs(change)} = {total + change}")
        numbers.append(change)
        total += change
    question = f"{opening} {NAMES[name]} {', '.join(events)}. How many now?"
    return tuple(numbers), {"question": question, "steps": steps, "answer": str(total)}


def write_problems() -> None:
    """No two have the same numbers, so a held-out problem is new in more than its wording."""
    rng, by_numbers = random.Random(0), {}
    while len(by_numbers) < sum(SIZES.values()):
        by_numbers.setdefault(*problem(rng))
    rng.shuffle(records := list(by_numbers.values()))
    FOLDER.mkdir(parents=True, exist_ok=True)
    for split, size in SIZES.items():
        lines = [json.dumps(records.pop()) + "\n" for _ in range(size)]
        (FOLDER / f"{split}.jsonl").write_text("".join(lines))


space = SearchSpace(
    name="word-problems",
    base={
        "task": {"name": "texts"} | {split: f"{FOLDER}/{split}.jsonl" for split in SIZES},
        "model": {"pretrained": "distilbert/distilgpt2", "max_new_tokens": 32},
        "batch_size": 16,
        "optimizer.lr": 2e-4,
        "max_epochs": 4,
    },
    profiles=["pretrained"],
    arms={
        "text": {"curriculum": "text", "staging": "none"},
        "no-steps": {"curriculum": "remove", "staging": "none"},
        "coconut": {"init.arm": "text", "staging": Clock(start=1, epochs_per_stage=1)},
    },
)

if __name__ == "__main__":
    write_problems()
