"""A score is on questions that no ancestor trained on, with the weights that `tested` names."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import TINY, folder_at, read_table, train_in_order, train_on_laptop
from test_text_runs import Stops
from tiny_text import lines

import lyot_ray
from lyot_ray import Comparison, Example, InputError, SearchSpace, Task, Texts
from lyot_ray.checkpoints.format import Checkpoint
from lyot_ray.config.resolve import recorded_config, resolve
from lyot_ray.errors import LyotWarning
from lyot_ray.records import EpochRecord, Score, best_of_all
from lyot_ray.store.location import Location
from lyot_ray.store.reading import read_history
from lyot_ray.sweep.planning.checks import Checker
from lyot_ray.tasks.splits import Split
from lyot_ray.training.loop import Trainer
from lyot_ray.training.run import Observer, execute
from lyot_ray.training.state import RunState

QUICK = {"curriculum": "text", "staging": "none", "max_epochs": 1, "model.max_new_tokens": 4}
QUICK |= {"logging.wandb": "off"}
LINES = lines()


def files(name, **splits):
    for split, own in splits.items():
        Path(f"{name}-{split}.txt").write_text("\n".join(own))
    return Texts(**{split: f"{name}-{split}.txt" for split in splits})


def train(settings, **where):
    return lyot_ray.train(settings, profile="pretrained", **where)


def metrics(row):
    table = read_table(Path("results", row.sweep), "metrics")
    return table[table.run_id == row.run_id].set_index("metric").value


def test_retyped_repeated_and_shared_questions_are_left_out_and_counted(gpt2):
    retyped = [LINES[0].upper(), LINES[1].replace(".||", "||")]
    test = [*LINES[20:24], *retyped, *[LINES[24]] * 9]
    task = files("a", train=LINES[:8], validation=LINES[18:21], test=test)
    with pytest.warns(LyotWarning, match=r"8 test question\(s\) repeat an earlier one"):
        row = train(gpt2 | QUICK | {"task": task})
    counts = metrics(row)[["test/left_out", "test/repeats", "validation/in_test"]]
    assert (row.test_n, counts.tolist()) == (5, [2, 8, 1])
    assert lyot_ray.evaluate(row, task.test).n[0] == 5
    with pytest.raises(InputError, match="every validation question is also a test question"):
        train(gpt2 | QUICK | {"task": files("b", train=LINES[:8], validation=test, test=test)})


@pytest.mark.parametrize("link", ["init.checkpoint", "fork"])
def test_no_ancestors_question_is_scored_even_when_the_ancestors_are_gone(gpt2, link):
    def generation(number, parent, test):
        own = LINES[10 * number : 10 * number + 10]
        task = files(str(number), train=own, validation=LINES[100:104], test=test)
        start = {link: f"{parent.run_id}@last"} if parent else {}
        epochs = number + 1 if link == "fork" else 1
        return train(gpt2 | QUICK | start | {"task": task, "max_epochs": epochs}, arm=str(number))

    parent = generation(1, first := generation(0, None, LINES[110:114]), LINES[110:114])
    lyot_ray.remove(first)
    Path("0-train.txt").unlink()
    with pytest.raises(InputError, match="have trained on every test question"):
        generation(2, parent, LINES[5:15])
    with pytest.warns(LyotWarning, match="have trained on 10 test question"):
        child = generation(2, parent, LINES[5:15] + LINES[110:113])
    assert (child.test_n, metrics(child)["test/left_out"]) == (3, 10)
    assert lyot_ray.evaluate(child).n[0] == len(lyot_ray.load_model(child).tasks()) == 3
    Path("all.txt").write_text("\n".join(LINES[:40]))
    assert lyot_ray.evaluate(child, "all.txt").n[0] == 10


def test_a_file_of_graphs_loses_those_that_a_parent_drew():
    drawing = TINY | {"data.train_graphs": 40, "max_epochs": 1}
    parent = train_on_laptop(drawing)
    data = Trainer(RunState.initial(recorded_config(json.loads(parent.config)))).data
    trained, new = (data.split(split).table()["prompt"] for split in (Split.TRAIN, Split.TEST))
    for name, own in {
        "train": new[:20],
        "validation": new[20:30],
        "test": new[30:36] + trained[:7],
    }.items():
        Path(name).write_text("\n".join(own))
    task = lyot_ray.Files(train="train", validation="validation", test="test")
    assert train_on_laptop(drawing | {"task": task, "init.checkpoint": parent.run_id}).test_n == 6


def study(gpt2, **child):
    arms = {
        "text": QUICK | {"max_epochs": 3},
        "child": {"init.arm": "text", "staging.start": 3} | child,
    }
    base = gpt2 | {"max_epochs": 2, "model.max_new_tokens": 4}
    comparisons = [Comparison(a="child", b="text")]
    return SearchSpace(base=base, arms=arms, profiles=["pretrained"], comparisons=comparisons)


def test_an_arms_child_is_scored_on_what_its_parent_never_saw(gpt2, folder):
    parents = Path(gpt2["task"]["train"]).read_text().splitlines()
    task = files(
        "c", train=LINES[1:30:3], validation=LINES[2:9:3], test=parents[:5] + LINES[31:40:3]
    )
    rows = train_in_order(study(gpt2, task=task), folder, {"max_epochs": 1})
    assert {row.arm: row.test_n for row in rows} == {"text": 16, "child": 3}


@pytest.mark.slow
def test_a_trial_run_leaves_no_trace_in_the_real_one(gpt2):
    space, tried, clean = study(gpt2), folder_at("results", "tried"), folder_at("results", "clean")
    train_in_order(space, tried, {"max_epochs": 1})
    (_, real), (_, expected) = (train_in_order(space, folder) for folder in (tried, clean))
    assert real.run_id == expected.run_id
    assert read_history(tried, real.run_id) == read_history(clean, real.run_id)
    table = lyot_ray.compare("tried")
    assert sorted(table.label) == ["child", "text"]
    assert any("Left out 1 run(s) of child" in note for note in table.attrs["notes"])
    assert lyot_ray.describe("tried/child/0")["run_id"] == real.run_id
    assert train_in_order(space, tried, {"max_epochs": 1}) == []
    (longer,) = train_in_order(space, tried, {"max_epochs": 4}, arms=["child"])
    assert (longer.run_id, longer.epochs) == (real.run_id, 4)


def test_a_child_starts_its_marks_anew_and_remembers_where_it_began(gpt2, folder):
    parent, child = train_in_order(study(gpt2), folder, {"max_epochs": 1})
    config = recorded_config(json.loads(child.config))
    (state := RunState.initial(config)).load_starting_weights(folder)
    rows = state.model.backbone.embeddings.weight
    assert rows[-3:].equal(rows[[config.vocabulary["<<"]] * 3])

    lyot_ray.remove(child)
    execute(config, folder, child, Stops(2))
    shutil.rmtree(folder.checkpoints(parent.run_id).path)
    execute(config, folder, child, Observer())
    assert metrics(child)["init/epoch"] == 1


def test_the_best_epoch_is_at_the_last_stage_and_a_forks_own():
    scores = [(0, 0.9), (1, 0.5), (1, 0.6), (1, 0.4)]
    history = [EpochRecord(n, n, s, {"eval/acc": Score(v)}) for n, (s, v) in enumerate(scores, 1)]
    assert (best_of_all(history), best_of_all(history, forked_at=3)) == (3, 4)


def test_the_profile_trains_its_whole_budget_and_tests_the_best(gpt2, monkeypatch, lyot):
    accuracies, scores = iter([0.2, 1.0, 0.5, 0.4, 0.3]), Trainer._validation_scores
    monkeypatch.setattr(
        Trainer,
        "_validation_scores",
        lambda *given: scores(*given) | {"eval/acc": Score(next(accuracies), 14)},
    )
    row = train(gpt2 | QUICK | {"max_epochs": 5, "logging.checkpoint_every": 5})
    assert (row.status, row.epochs, row.tested_epoch) == ("exhausted", 5, 2)
    stored = read_table(Path("results/python"), "predictions")
    for name, epoch in {"": 2, "@best": 2, "@last": 5}.items():
        model = lyot_ray.load_model(row.run_id + name)
        found = model.predict(gpt2["task"]["test"]).probability.tolist()
        assert (found == pytest.approx(stored.probability.tolist(), rel=1e-4)) == (epoch == 2)
        assert lyot_ray.evaluate(row.run_id + name).epoch[0] == epoch
    assert Checkpoint.read(Location(row.best_checkpoint)).history[-1].epoch == 2

    shutil.rmtree("results/python/predictions")
    train(gpt2 | QUICK | {"max_epochs": 5})
    assert read_table(Path("results/python"), "predictions").equals(stored)


def test_a_text_that_was_cut_off_is_wrong_and_predictions_keep_it(coconut, gpt2):
    row, results = coconut
    stored = read_table(results / row.sweep, "predictions")
    assert (stored.text == "### " + stored.prediction).all()
    assert stored.correct.mean() == row.test_acc > 0
    start = {"init.checkpoint": row.best_checkpoint, "optimizer.lr": 1e-12, "max_epochs": 1}
    most = int(stored.tokens.min()) - 1
    cut = train(gpt2 | start | {"staging": "none", "model.max_new_tokens": most})
    assert (cut.test_acc, metrics(cut)["test/cut"]) == (0, 1)
    assert any("cut off" in note for note in lyot_ray.compare().attrs["notes"])


def test_the_default_room_fits_the_files_texts_and_each_arm_is_checked(gpt2):
    base = {key: gpt2[key] for key in ("task", "model.pretrained")} | {"curriculum": "text"}
    assert resolve("pretrained", base).model.max_new_tokens == 128
    long = files("long", train=[f"{n}||{'x ' * 44}#### 1" for n in range(99)])
    config = resolve("pretrained", base, {"task": long, "curriculum": "remove"})
    assert config.model.max_new_tokens == int(1.5 * config.task.sample().text_lengths.max()) > 128
    (checker := Checker()).check(resolve("pretrained", base))
    with pytest.warns(LyotWarning, match="max_new_tokens=5"):
        checker.check(resolve("pretrained", base, {"model.max_new_tokens": 5}))


def test_one_long_record_pads_no_other(gpt2):
    task = files(
        "d",
        train=LINES[:8],
        validation=LINES[8:12],
        test=[*LINES[12:40], "why " * 18 + "|| #### 1"],
    )
    state, sizes = RunState.initial(resolve("pretrained", gpt2, QUICK, {"task": task})), []
    state.model.backbone.embeddings.register_forward_hook(
        lambda _, ids, __: sizes.append(ids[0].shape)
    )
    with torch.no_grad():
        Trainer(state).test()
    assert {rows for rows, tokens in sizes if tokens > 40} == {1}


def test_a_task_whose_file_changed_is_refused():
    class FromAFile(Task):
        name = "from-a-file"

        def words(self):
            return range(10)

        def example(self, rng):
            number = int(rng.integers(2000))
            return Example(list(f"{number:04d}"), [0], Path("labels").read_text()[number])

    Path("labels").write_text("0" * 2000)
    settings = TINY | {"task": FromAFile(), "max_epochs": 1}
    assert train_on_laptop(settings) == train_on_laptop(settings)
    Path("labels").write_text("1" * 40 + "0" * 1960)
    with pytest.raises(InputError, match="other examples than its task gives now"):
        train_on_laptop(settings)


@pytest.mark.parametrize("link", ["init.checkpoint", "model.pretrained"])
def test_neither_an_export_nor_a_format_string_hides_what_was_trained_on(gpt2, link):
    def saved(name, numbers):
        records = [{"question": f"Box {n}?", "steps": ["x"], "answer": 1} for n in numbers]
        Path(name).write_text(json.dumps(records))
        return name

    held = {"validation": saved("validation", range(50, 54)), "test": saved("test", range(5, 13))}
    task = Texts(train=saved("a", range(10)), fields={"question": "Q: {question}"}, **held)
    lyot_ray.load_model(train(gpt2 | QUICK | {"task": task})).export("out")
    child = {"task": Texts(train=saved("b", range(20, 28)), **held), link: "out"}
    assert train(gpt2 | QUICK | child).test_n == 3
