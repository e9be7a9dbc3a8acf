"""What a method brings under the `pretrained` profile, and how a text is spelled."""

import json
import shlex
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
from helpers import ROOT, first_batch, folder_at, readmes_answer, stored_run
from tiny_text import settings_in

import lyot_ray
from lyot_ray import InputError
from lyot_ray.cli.options import parse_overrides
from lyot_ray.config.resolve import resolve
from lyot_ray.errors import LyotWarning
from lyot_ray.runs.repeat import repeat_command
from lyot_ray.sweep.planning.checks import Checker
from lyot_ray.sweep.planning.rows import new_row
from lyot_ray.training.lr_factors import lr_factors


def test_a_method_brings_its_recipe_and_each_setting_can_be_overridden(gpt2):
    files = {key: gpt2[key] for key in ("task", "model.pretrained")}
    codi, pccot = (resolve("pretrained", files, {"curriculum": m}) for m in ("codi", "pccot"))
    assert (codi.optimizer.lr, codi.optimizer.clip, codi.model.lora.r) == (3e-3, 2, 128)
    assert (pccot.optimizer.lr, pccot.optimizer.clip, pccot.tested) == (3e-3, 1, "best")
    assert (pccot.model.lora.r, pccot.model.lora.embeddings) == (128, "special")
    own = {"model.lora": None, "model.spelling": "coconut", "optimizer.lr": 1e-5}
    changed = resolve("pretrained", files, {"curriculum": "codi"}, own)
    assert (changed.model.lora, changed.model.spelling, changed.optimizer.lr) == (None, None, 1e-5)
    own = {"lr_schedule.epochs": 3, "model.spelling.separator": "; "}
    changed = resolve("pretrained", files, own, {"curriculum": "codi"})
    assert (changed.lr_schedule.epochs, changed.model.spelling.marker) == (3, "The answer is:")
    assert resolve("scratch", {"curriculum": "codi"}).model.lora is None


def test_a_larger_budget_extends_a_run_under_the_same_schedule(gpt2):
    short, long = (
        resolve("pretrained", gpt2, {"curriculum": "codi", "max_epochs": epochs})
        for epochs in (1, 50)
    )
    assert short.run_id == long.run_id
    factors = [factor for factor, _ in zip(lr_factors(long.schedule), range(300), strict=False)]
    assert factors.index(1) == 8  # 3% of 40 epochs of 6 steps, rounded up
    assert factors[124] == pytest.approx(0.5)
    assert factors[239] > factors[240] == 0


SPELLED = {
    "coconut": "Q?\n<<1>>\n<<2>>\n### -7",
    "codi": "Q?<<1>> <<2>>The answer is: -7",
    "pccot": "Q?<<1>><<2>>The answer is:-7",
    "colar": "Question: Q? Let's think step by step:<<1>>\n<<2>>###Answer:-7",
}


@pytest.mark.parametrize("name", SPELLED)
def test_each_spelling(gpt2, name):
    Path("one.txt").write_text("Q?||<<1>> <<2>> #### -7\n")
    own = {"task.train": "one.txt", "curriculum": "codi", "model.spelling": name}
    config = resolve("pretrained", gpt2, own)
    batch, tokens = first_batch(config, 0), config.vocabulary
    row = [*batch.prompt[0], *batch.steps[0].flatten(), *batch.answer[0]]
    assert tokens.whole_text(row) == SPELLED[name]
    assert tokens.text(row) == "-7"
    assert tokens.whole_text(batch.answer[0, tokens.marker_length :]).strip() == "-7"
    assert batch.solutions.examples.is_right(batch.answer.numpy()).all()


def test_any_method_learns_and_exports_in_a_spelling_of_ones_own(gpt2):
    spelling = {"name": "coconut", "question": "Q {question} A", "answer": "is {answer}"}
    own = {"curriculum": "remove", "staging": "none", "model.spelling": spelling, "max_epochs": 8}
    row = lyot_ray.train(gpt2 | own, profile="pretrained")
    stored = lyot_ray.load("predictions")
    assert row.test_no_candidate == 0
    assert stored.text.tolist() == [f"is {each}" for each in stored.prediction]
    lyot_ray.load_model(row).export("out")
    assert list(map(readmes_answer("out"), stored.prompt)) == stored.prediction.tolist()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"question": "{Question}"}, r"must hold \{question\} once"),
        ({"answer": "{answer}"}, "must be a marker and then"),
        ({"answer": "= {answer}."}, "must be a marker and then"),
    ],
)
def test_a_spelling_that_couldnt_be_read_back_is_refused(gpt2, changes, message):
    with pytest.raises(InputError, match=message):
        resolve("pretrained", gpt2, {"model.spelling": {"name": "coconut", **changes}})


def test_show_and_the_manual_have_the_same_table_of_recipes(lyot):
    printed = lyot("show", "--recipes", "--format", "markdown").out
    assert "| model.lora.r |  | 128 |" in printed
    table, page = printed.partition("\n\n")[2], (ROOT / "docs/recipes.md").read_text()
    assert " ".join(table.split()) in " ".join(page.split())
    assert lyot("show").is_refusal("RUN or --recipes")


def test_a_papers_figure_stands_beside_its_arm_on_gsm8k_alone(rows):
    for arm, folder in {"codi": "data/gsm8k", "pccot": "data/other"}.items():
        row = stored_run(folder_at("results"), arm, 0, 0.4, {"curriculum": arm})
        config = json.loads(row.config)
        config["task"] |= {split: f"{folder}/{split}.txt" for split in ("train", "test")}
        config["model"]["pretrained"] = "openai-community/gpt2"
        folder_at("results").write_run(replace(row, config=json.dumps(config)))
    assert {arm: row["paper_acc"] for arm, row in rows().items()} == {"codi": 0.437, "pccot": None}


@pytest.mark.parametrize(
    "own",
    [
        {"curriculum": "codi", "model.lora": None, "lr_schedule": None, "precision": "float32"},
        {"curriculum": "pccot", "model.spelling": "coconut", "model.lora.embeddings": "none"},
        {"curriculum": "replace", "c_thought": 1, "max_latent_stage": None},
        {"curriculum": "replace", "max_epochs": 0, "model.last_number": False},
    ],
    ids=str,
)
def test_the_command_that_repeats_a_run_undoes_its_recipe_where_the_run_did(own):
    config = resolve("pretrained", settings_in("files", positions=160), own)
    words = shlex.split(repeat_command(new_row(config, "sweep", "arm", {})))
    settings = parse_overrides([word for flag, word in pairwise(words) if flag == "--set"])
    assert resolve("pretrained", settings).settings() == config.settings()


@pytest.mark.parametrize(("method", "step"), [("remove", "{step}\n"), ("codi", "{step}")])
def test_one_template_changes_and_the_others_stay_the_methods(method, step):
    own = {"curriculum": method, "model.spelling.answer": "So {answer}"}
    spelling = resolve("pretrained", settings_in("files"), own).model.spelling
    assert (spelling.marker, spelling.step) == ("So", step)


def test_a_budget_beyond_a_schedule_that_ends_at_zero_is_warned_of():
    own = {"curriculum": "codi", "lr_schedule.epochs": 2, "precision": "float32"}
    with pytest.warns(LyotWarning, match=r"the rate is 0 after lr_schedule\.epochs=2"):
        Checker().check(resolve("pretrained", settings_in("files"), own))
