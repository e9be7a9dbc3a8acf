"""Tasks that are written in plain Python: their splits, their bounds and their mistakes."""

import random

import numpy as np
import pytest
from word_tasks import SMALL, Ragged

import lyot_ray
from lyot_ray import DigitSum, Example, InputError, Parity, Task
from lyot_ray.config.resolve import resolve
from lyot_ray.tasks.splits import Split
from lyot_ray.training.data import RunData
from lyot_ray.training.loop import Trainer
from lyot_ray.training.state import RunState


def prompts(tasks):
    return tasks.table()["prompt"]


@pytest.mark.parametrize("fixed_set", [None, 500])
@pytest.mark.parametrize("task", [Parity(length=10), Ragged()], ids=lambda task: task.name)
def test_no_seed_trains_on_a_prompt_that_any_seed_holds_out(task, fixed_set):
    settings = {"task": task, "data.train_graphs": fixed_set, "data.test_graphs": 40}
    first, other = (RunData(resolve("scratch", settings, {"seed": seed})) for seed in (0, 1))
    trained = {prompt for block in first.epoch_tasks(1) for prompt in prompts(block)}
    for data in (first, other):
        validation, test = (prompts(data.split(split)) for split in (Split.VALIDATION, Split.TEST))
        assert len({*validation, *test}) == len(validation) + 40
        assert trained.isdisjoint({*validation, *test})


def test_with_few_prompts_a_held_out_set_is_all_of_its_share():
    data = RunData(resolve("scratch", {"task": Parity(length=10)}))
    sizes = [len(data.split(split)) for split in (Split.VALIDATION, Split.TEST)]
    rest = data.sampler.distinct(Split.TRAIN, 10_000, np.random.default_rng(0))
    assert sizes == pytest.approx([64, 64], abs=16)
    assert sum(sizes) + len(rest) == 1024


def test_a_prompt_stays_held_out_whatever_the_order_of_the_words():
    class Reversed(DigitSum):
        name = "reversed"

        def words(self):
            return range(9, -1, -1)

    sets = (
        RunData(resolve("scratch", {"task": t})).split(Split.TEST) for t in (DigitSum(), Reversed())
    )
    assert prompts(next(sets)) == prompts(next(sets))


@pytest.mark.parametrize(
    ("task", "chance", "ceilings"),
    [("digit-sum", 0.1, [1] * 8), ("parity", 0.5, [1] * 12), ("signed-sums", 0.39, [0.5, 0.26])],
)
def test_each_stage_has_its_chance_and_ceiling(task, chance, ceilings):
    config = resolve("scratch", {"task": task, "model.n_embd": 16})
    evaluator = Trainer(RunState.initial(config)).evaluator(Split.VALIDATION)
    found = [bounds["acc"] for bounds in evaluator.bounds]
    assert evaluator.tasks.chance == pytest.approx(chance, abs=0.07)
    assert [each.ceiling for each in found[: len(ceilings)]] == pytest.approx(ceilings, abs=0.01)
    assert all(0 < each.chance < 0.6 * each.ceiling for each in found[:2])
    assert config.staging.threshold == (0.9 if set(ceilings) == {1} else None)


def changed(**parts):
    """`digit-sum`, but for one example in a hundred."""

    class Changed(Task):
        name = "changed"

        def words(self):
            return parts.get("words", range(10))

        def example(self, rng):
            usual = DigitSum().example(rng)
            own = {key: value for key, value in parts.items() if key in Example._fields}
            if "draw" in parts:
                return usual._replace(answer=parts["draw"](10))
            return (
                parts.get("whole", usual._replace(**own)) if usual.prompt[:2] == [7, 7] else usual
            )

    return Changed()


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"answer": "ten"}, r"'ten' isn't among the task's words\(\), in Example\(prompt=\[7, 7,"),
        ({"steps": [[1, 12]]}, "'12' isn't among"),
        ({"answer": []}, r"answer is empty, in Example\(prompt=\[7, 7"),
        ({"answer": ""}, "answer is empty"),
        ({"answer": None}, "answer is empty"),
        ({"steps": [1, []]}, "one of its steps is empty"),
        ({"prompt": "1 2 3"}, "must be lists"),
        ({"valid": [[1]]}, "an entry for each step"),
        ({"whole": ([1], [1], 1)}, "must be a lyot_ray.Example"),
        ({"prompt": [3] * 200}, "more than model.n_positions=128, as in {'prompt': '3 3 3"),
        ({"answer": [3] * 200}, "more than model.n_positions=128.*'answer': '3 3 3"),
        ({"words": [*range(10), "two words"]}, "hold a space"),
        ({"words": range(10**12)}, "at most 4,096"),
        ({"draw": random.randrange}, "other examples for the same `rng`"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_bad_example_is_refused_before_training(parts, words, tmp_path):
    with pytest.raises(InputError, match=words):
        lyot_ray.train({**SMALL, "task": changed(**parts)})
    assert not (tmp_path / "results").exists()


class OfGraphs(lyot_ray.Curriculum):
    name = "of-graphs"

    def valid_nodes(self, tasks, hops):
        return tasks.distance == hops


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        *(({"curriculum": c}, f"{c} curriculum.*graph") for c in ("atc", "answer-only", "ball")),
        ({"curriculum": "latch"}, "needs a graph task, with a target"),
        ({"curriculum": OfGraphs()}, "of-graphs curriculum can't train on digit-sum"),
        ({"shuffle_nodes": True}, "shuffle_nodes needs a graph task"),
        ({"data.node_ids": 50}, "data.node_ids needs a graph task"),
        ({"task": Ragged(), "curriculum.budget": "depth"}, "don't show how many steps"),
        ({"task": Parity(length=6)}, "only 64 prompts, and it takes 100"),
        ({"curriculum": "codi-rows", "c_thought": 2}, "takes no c_thought"),
        ({"curriculum": "codi-rows", "max_latent_stage": 2}, "takes no max_latent_stage"),
        ({"curriculum": "remove", "thought": "projected"}, "feeds nothing back"),
        ({"curriculum": "replace", "model.looped": True}, "reads no text"),
        (
            {"curriculum": "codi-rows", "thought": {"name": "mixture", "teacher_forcing": True}},
            "label",
        ),
    ],
    ids=lambda each: str(each)[:30],
)
def test_what_doesnt_fit_the_task_or_the_method_says_so(settings, words):
    with pytest.raises(InputError, match=words):
        lyot_ray.train({**SMALL, "task": "digit-sum", **settings})
