"""The problems and the space of the study on text."""

import json
import re
import runpy
from pathlib import Path

import pytest
from helpers import ROOT
from tiny_text import save_model

SPACE = ROOT / "search_spaces/word_problems.py"
ARITHMETIC = {"plus": "{n} + {k}", "minus": "{n} - {k}", "times": "{n} * {k}", "over": "{n} / {k}"}
ARITHMETIC["from"] = "{k} - {n}"


@pytest.fixture
def files():
    runpy.run_path(SPACE, run_name="__main__")
    paths = Path("data/word-problems").iterdir()
    return {path.stem: list(map(json.loads, path.read_text().splitlines())) for path in paths}


def test_each_step_follows_from_the_one_before(files):
    for record in files["test"] + files["longer"] + files["train"][-500:]:
        (_, first), *operations = re.findall(r"(\w+) (\d+)", record["question"])
        numbers = [int(first), *map(int, record["steps"])]
        for (word, k), n, result in zip(operations, numbers[:-1], numbers[1:], strict=True):
            assert eval(ARITHMETIC[word].format(n=n, k=k)) == result
        assert record["answer"] == record["steps"][-1]
        assert set(numbers) <= set(range(1, 13))


def test_no_question_comes_twice_and_only_the_benchmark_is_longer(files):
    questions = [record["question"] for records in files.values() for record in records]
    assert len(set(questions)) == len(questions)
    lengths = {name: {len(each["steps"]) for each in records} for name, records in files.items()}
    assert lengths == {"train": {3, 4, 5}, "validation": {5}, "test": {5}, "longer": {6}}


def test_all_arms_have_one_recipe(files, lyot):
    for name, records in files.items():
        lines = (json.dumps(record) + "\n" for record in records[:20])
        Path(f"data/word-problems/{name}.jsonl").write_text("".join(lines))
    tiny = f"--set=model.pretrained={save_model('tiny', positions=256)}"
    runs = lyot("tune", "word_problems", tiny, "--seeds=1", "--dry-run", "--format=json").json()
    configs = [run["config"] for run in runs]
    assert len(configs) == 5
    # PCCoT starts its thoughts from a learned token, so only it trains the added embeddings.
    trained = [config["model"]["lora"].pop("embeddings") for config in configs]
    assert trained == ["none"] * 4 + ["special"]
    for key in ("model", "optimizer", "lr_schedule", "batch_size", "precision", "tested"):
        assert all(config[key] == configs[0][key] for config in configs), key
