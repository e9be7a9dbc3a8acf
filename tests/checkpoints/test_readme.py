"""An export's README and tokenizer give the stored answers, with transformers alone."""

import pytest
from helpers import ROOT, TINY, readmes_answer
from transformers import AutoTokenizer

import lyot_ray

SUMS = {"task": {"name": "digit-sum", "length": 3}}


def test_the_shipped_model_answers_as_it_was_scored():
    run = "star2x5-scratch/s2x5r-uniform-cover60/0"
    (model := lyot_ray.load_model(run, results=ROOT / "results")).export("out")
    tasks = model.tasks(40)
    assert list(map(readmes_answer("out"), tasks.prompt)) == list(tasks.answer)
    tokenizer = AutoTokenizer.from_pretrained("out")
    rows = tokenizer(["1 <L> <L> [A]", "2"], padding=True)
    assert rows.input_ids == [[1, 33, 33, 37], [38, 38, 38, 2]]
    assert rows.attention_mask[1] == [0, 0, 0, 1]


@pytest.mark.parametrize(
    "settings",
    [
        {"curriculum": "pause"},
        {"curriculum": "atc"},
        SUMS,
        SUMS | {"curriculum": "replace"},
        {"model.looped": True},
        SUMS | {"model.looped": True},
        {"thought": "projected"},
        {"curriculum": "codi"},
        SUMS | {"curriculum": "colar", "curriculum.thoughts": 6},
    ],
    ids=str,
)
def test_each_way_of_asking_is_written_out(settings):
    more = {"staging": "none", "max_epochs": 1, "steps_per_epoch": 40}
    lyot_ray.load_model(lyot_ray.train(TINY | more | settings)).export("out")
    stored = lyot_ray.load("predictions")
    assert list(map(readmes_answer("out"), stored.prompt)) == list(stored.prediction)
