"""Files of questions, steps and answers."""

import json
from pathlib import Path

import numpy as np
import pandas
import pytest
from tiny_text import lines

import lyot_ray
from lyot_ray import InputError, Texts
from lyot_ray.config.resolve import resolve
from lyot_ray.errors import LyotWarning
from lyot_ray.sweep.planning.checks import Checker
from lyot_ray.tasks import text_files
from lyot_ray.tasks.splits import Split
from lyot_ray.tasks.text_files import each_record, read_text_file

RECORDS = [
    {
        "question": "Zoë pays \\frac{1}{2},  question, twice?",
        "steps": ["<<1+1=2>>", "x"],
        "answer": "2",
    },
    {"question": 'Is "a" #1?', "steps": [], "answer": "1000"},
]
LINES = "".join(f"{r['question']}||{' '.join(r['steps'])} #### {r['answer']}\n" for r in RECORDS)
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
SAVED = {
    "lines": LINES.encode(),
    "windows": ("\ufeff" + LINES + "\n").replace("\n", " \r\n").encode(),
    "utf-16": LINES.encode("utf-16"),
    "cp1252": LINES.encode("cp1252"),
    "json": json.dumps(RECORDS).encode(),
    "indented": json.dumps(RECORDS, indent=2, ensure_ascii=False).encode(),
    "json lines": JSON_LINES.encode(),
    "numbers": JSON_LINES.replace('"2"', "2").replace('"1000"', "1000.0").encode(),
    "an empty step, as Meta's script writes": JSON_LINES.replace("[]", '[""]').encode(),
    "no steps": JSON_LINES.replace('"steps": [], ', "").encode(),
    "parquet": pandas.DataFrame(RECORDS).to_parquet(),
    "OpenAI's": "\n".join(
        json.dumps(
            {"question": r["question"], "answer": "\n".join([*r["steps"], f"#### {r['answer']}"])}
        )
        for r in RECORDS
    ).encode(),
}


def read_records(path):
    return each_record(read_text_file(path).records)


@pytest.mark.parametrize("form", SAVED)
def test_a_file_gives_the_same_records_and_id_however_it_is_saved(form):
    Path("given").write_bytes(SAVED[form])
    Path("clean").write_text(LINES)
    assert [list(r[:3]) for r in read_records(Path("given"))] == [[*r.values()] for r in RECORDS]
    assert Texts(train="given").source() == Texts(train="clean").source()


def test_utf8_is_never_taken_for_windows_text():
    Path("euros").write_bytes("€5||<<5*1=5>> #### 5".encode())
    assert next(read_records(Path("euros"))).question == "€5"


def test_another_step_is_another_task():
    Path("a").write_text(LINES)
    Path("b").write_text(LINES.replace("1+1", "2*1"))
    assert Texts(train="a").source() != Texts(train="b").source()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LINES + "\nno bars #### 3\n", "line 4: expected one"),
        (LINES + "q||a b\n", "line 3: expected one"),
        (LINES.replace("\n", " ", 1), "line 1: expected one"),
        (LINES + "q||a #### \n", "line 3: it has no answer"),
        (LINES + "||a #### 3\n", "line 3: it has no question"),
        (LINES + "q||a #### 3 #### 4\n", "line 3: its answer holds ###"),
        (
            JSON_LINES + '\n{"question": "q", "steps": {"a": "b"}, "answer": 1}',
            "line 4, record 3: its steps",
        ),
        (JSON_LINES + '{"question": ["q"], "answer": 1}', "line 3, record 3: its question is"),
        (JSON_LINES + '{"question": "q", "ans', "line 3, record 3: the JSON is truncated"),
        (
            json.dumps([*RECORDS, {"question": "q"}], indent=1),
            "line 15, record 3: it has no answer",
        ),
        ("q" * 100_001 + "|| #### 1", "line 1: it is longer than the limit"),
        ("\n", "it holds no records"),
    ],
    ids=range(12),
)
def test_a_bad_record_is_refused_with_its_file_and_line(content, message):
    Path("bad.txt").write_text(content)
    with pytest.raises(InputError, match=f"bad.txt: {message}"):
        list(read_records(Path("bad.txt")))


def test_too_many_records_are_refused(monkeypatch):
    monkeypatch.setattr(text_files, "MOST_RECORDS", 1)
    Path("two").write_text(LINES)
    with pytest.raises(InputError, match="limit of 1 "):
        list(read_records(Path("two")))


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_a_record_that_is_too_long_is_named_and_never_cut(gpt2, split):
    Path("long.txt").write_text(Path(gpt2["task"][split]).read_text() + "why? " * 40 + "|| #### 1")
    with pytest.raises(InputError, match=r"n_positions=96.*long\.txt, line \d\d"):
        Checker().check(resolve("pretrained", gpt2, {f"task.{split}": "long.txt"}))


def test_a_text_that_the_model_may_not_finish_is_counted(gpt2):
    with pytest.warns(
        LyotWarning, match=r"right text of \d+ .* longer than model.max_new_tokens=12"
    ):
        Checker().check(
            resolve("pretrained", gpt2, {"curriculum": "text", "model.max_new_tokens": 12})
        )


def test_steps_that_a_method_never_writes_need_no_room(gpt2, recwarn):
    own = {"curriculum": "codi", "precision": "float32", "model.spelling": "coconut"}
    Checker().check(resolve("pretrained", gpt2, own, {"model.max_new_tokens": 12}))
    assert not [each for each in recwarn if "max_new_tokens" in str(each.message)]


def test_questions_that_training_has_are_left_out_and_counted(gpt2):
    trained = Path(gpt2["task"]["train"]).read_text().splitlines(keepends=True)
    leaked = trained[0] + trained[1].replace(" add", "  add")
    Path("test.txt").write_text(Path(gpt2["task"]["test"]).read_text() + leaked)
    with pytest.warns(LyotWarning, match=r"2 test question\(s\) are also in the training file"):
        row = lyot_ray.train(
            gpt2 | {"task.test": "test.txt", "max_epochs": 1, "staging": "none"},
            profile="pretrained",
        )
    metrics = pandas.read_parquet(f"results/{row.sweep}/metrics").set_index("metric").value
    assert (row.test_n, metrics["test/left_out"]) == (16, 2)
    with pytest.raises(InputError, match="every question of"):
        resolve("pretrained", gpt2, {"task.test": gpt2["task"]["train"]})


def test_one_file_is_split_by_question(gpt2):
    Path("all.txt").write_text("\n".join(lines() * 2))
    config = resolve("pretrained", gpt2, {"task": Texts(train="all.txt")})
    questions = [
        set(each.table()["prompt"]) for each in config.task.splits(config.vocabulary).values()
    ]
    assert all(questions)
    assert sum(map(len, questions)) == len(set.union(*questions)) == len(lines())


def test_the_parts_are_tokenised_apart_and_special_tokens_stay_text(gpt2):
    Path("odd.txt").write_text("a </s> <|latent|>||x y #### 1,000\n")
    config = resolve("pretrained", gpt2, {"task.test": "odd.txt"})
    tokens, one = config.vocabulary, config.task.splits(config.vocabulary)[Split.TEST]
    (prompt,), chain = one.prompts()[0], one.chain(4, None)
    assert tokens.whole_text(prompt) == "a </s> <|latent|>\n"
    assert not {tokens["<eos>"], tokens["<|latent|>"]} & set(prompt)
    assert (tokens.whole_text(chain.words[0]), chain.step.tolist()) == ("x\ny\n", [[0, 0, 1, 1]])
    assert tokens.whole_text([tokens["[A]"], *one.answers[0]]) == "### 1,000"
    assert one.answers[0, -1] == tokens["<eos>"]
    texts = "x\n### 7\n###  1000 ", "### 100"
    written = [[*tokens.tokenizer.encode(text).ids, tokens.end] for text in texts]
    assert [one.is_right(np.array([each]))[0] for each in written] == [True, False]


def test_with_no_pretrained_model_its_words_are_those_between_spaces():
    Path("sums.txt").write_text(
        "".join(f"{a} + {b}||{a} {a + b} #### {a + b}\n" for a in range(15) for b in range(15))
    )
    row = lyot_ray.train({"task": Texts(train="sums.txt"), "max_epochs": 1, "steps_per_epoch": 2})
    model = lyot_ray.load_model(row.run_id)
    assert len(model.probabilities("3 + 4").columns) == 30
    assert list(model.predict("sums.txt").target[:3]) == ["0", "1", "2"]
    Path("many.txt").write_text("".join(f"q{n}|| #### 1\n" for n in range(5000)))
    with pytest.raises(InputError, match=r"over 4,096 words: set model\.pretrained"):
        resolve("scratch", {"task": Texts(train="many.txt")})
