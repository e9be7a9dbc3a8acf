"""Files in the layouts in which benchmarks are published, and as tables save them."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas
import pytest
from helpers import ROOT

import lyot_ray
from lyot_ray import InputError, Texts
from lyot_ray.config.resolve import resolve
from lyot_ray.tasks import text_files
from lyot_ray.tasks.fields import Fields
from lyot_ray.tasks.text_files import each_record, read_text_file

BENCHMARKS = ROOT.parent / "shared" / "data"


def read(content, name="file", need_answers=True, **fields):
    if not isinstance(content, str | bytes):
        content = "".join(json.dumps(record) + "\n" for record in content)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    file = read_text_file(Path(name), Fields(**fields), need_answers=need_answers)
    return [record[:3] for record in each_record(file.records)]


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (
            {"Body": "Al has 3.", "Question": "How many?", "Answer": 3.0},
            ("Al has 3. How many?", [], "3"),
        ),
        ({"input": "2+2?", "code": "print(4)", "target": 4}, ("2+2?", [], "4")),
        ({"problem": "p", "solution": "a\n\nb", "answer": "1"}, ("p", ["a", "b"], "1")),
        (
            {"problem": "p", "solution": r"So $\boxed{\frac{1}{2}}$."},
            ("p", [r"So $\boxed{\frac{1}{2}}$."], r"\frac{1}{2}"),
        ),
        ({"question": "q", "solution": "a\n#### 5"}, ("q", ["a"], "5")),
        (
            {"question": "q", "cot": "<<1+1=2>> <<2*2=4>>", "answer": 4},
            ("q", ["<<1+1=2>>", "<<2*2=4>>"], "4"),
        ),
        ({"question": "q", "Steps": ["a"], "answer": True}, ("q", ["a"], "True")),
        ({"question": "q", "answer": 0, "target": 9}, ("q", [], "0")),
        ({"instruction": "Add.", "input": "1 2", "output": "3"}, ("Add. 1 2", [], "3")),
        (
            {
                "context": "Max is red.",
                "question": "Is he?",
                "options": ["A) True", "B) False"],
                "explanation": ["He is."],
                "answer": "A",
            },
            ("Max is red. Is he?\nA) True\nB) False", ["He is."], "A"),
        ),
        ({"question": "q", "choices": ["x", "y"], "answer": "B"}, ("q\nA) x\nB) y", [], "B")),
        (
            {"question": "q", "choices": {"text": ["x"], "label": ["1"]}, "answerKey": "1"},
            ("q\n1) x", [], "1"),
        ),
        ({"question": "q", "choices": ["1", "2"], "answer": 1}, ("q\nA) 1\nB) 2", [], "B")),
        ({"question": "q", "choices": ["1", "2"], "answer": "1"}, ("q\nA) 1\nB) 2", [], "1")),
        ({"question": "q", "A": "x", "B": "y", "answer": "A"}, ("q\nA) x\nB) y", [], "A")),
        ({"question": "q", "options": ["E. coli"], "answer": "A"}, ("q\nA) E. coli", [], "A")),
        ({"query": "q", "answer": "a\n#### 5\nThe answer is 5"}, ("q", ["a"], "5")),
        (
            {"problem": "p", "solution": r"\boxed{3} $\boxed 5$"},
            ("p", [r"\boxed{3} $\boxed 5$"], "5"),
        ),
        ({"question": "3+4?", "A": 3, "B": 4, "steps": 1, "answer": 7}, ("3+4?", [], "7")),
    ],
    ids=range(19),
)
def test_the_usual_layouts_need_no_options(record, expected):
    assert read([record]) == [expected]


def test_a_passage_that_goes_unread_is_warned_of():
    with pytest.warns(match=r"'text' of file isn't read.*\{text\} \{question\}"):
        read([{"text": "Al has three pens and one cup.", "question": "q", "answer": 1}])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("question,answer,answer\nq,1,2\n", "two columns named 'answer'"),
        ('question\tanswer\n"Hi" has?\t2\n', "line 2: the CSV is broken"),
        ('question\tanswer\n"a\t1\nb"\t2\n', "closes on a later record"),
        ('{"question":{"0":"q"},"answer":{"0":1}}', "orient='records'"),
        ('[["q", 1]]', "a record is an object"),
        ('{"question": "q", "answer": "", "correct": false}', "it has no answer"),
        ('{"question": "q", "choices": ["x", "y"], "answer": 2}', "counted from 0"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_numbers_and_options_survive_a_tables_own_types():
    choices = {"text": ["x", "y"], "label": ["A", "B"]}
    table = pandas.DataFrame({"question": ["q"], "choices": [choices], "answer": [0.1]})
    table.astype({"answer": "float32"}).to_parquet("t.parquet")
    pandas.read_parquet("t.parquet").to_csv("t.csv")
    for file in ("t.parquet", "t.csv"):
        assert read(Path(file).read_bytes()) == [("q\nA) x\nB) y", [], "0.1")]


def test_format_strings_read_any_other_layout():
    record = {"Text": "t", "ask": "a?", "work": ["x", "y"], "gold": {"values": [7]}}
    fields = {"question": "{text} Q: {ASK}", "steps": "{work}", "answer": "{gold[values][0]}"}
    assert read([record], **fields) == [("t Q: a?", ["x", "y"], "7")]
    assert read("Text,ask,gold\nt,a?,7\n", question="{text} {ask}", answer="{gold}") == [
        ("t a?", [], "7")
    ]
    with pytest.raises(InputError, match="has no part '__class__'"):
        read([record], **fields | {"answer": "{ask.__class__}"})


def test_a_refusal_lists_the_fields_and_shows_how_to_name_one():
    for content in ([{"q": "a?", "gold": 1}], "q,gold\na?,1\n"):
        with pytest.raises(
            InputError, match=r"no question\. Its fields are q, gold\..*fields=\{'question'"
        ):
            read(content, "file.csv")
    Path("train").write_text(json.dumps({"question": "a?", "work": "x", "answer": 1}))
    with pytest.raises(
        InputError, match=r"no field 'wrok'\. Its fields are question, work, answer"
    ):
        Texts(train="train", fields={"steps": "{wrok}"}).source()
    with pytest.raises(InputError, match=r"in braces, as in \{work\}"):
        Fields.of({"steps": "work"})


def test_a_table_is_one_task_in_every_format():
    table = pandas.DataFrame(
        {
            "Question": ["a, b?", "c\nd?", "e?"],
            "steps": [["x, y", "it's"], [], ["z"]],
            "answer": [18, -3, 2.5],
        }
    )
    table.to_json("t.jsonl", orient="records", lines=True)
    table.to_parquet("t.parquet")
    table.to_csv("t.csv")
    table.to_csv("semicolons.csv", sep=";", decimal=",", index=False)
    pandas.read_parquet("t.parquet").to_csv("numpy.csv", index=False)
    assert len({Texts(train=file).source() for file in Path().iterdir()}) == 1
    assert read(Path("t.csv").read_text())[0] == ("a, b?", ["x, y", "it's"], "18")


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize(
    "odd", ["Question, what is 2+2?", "Question, dear friend", "Is a || b true?"]
)
def test_bare_questions_are_all_read(odd, place):
    lines = ["What is 1+1?", "And 2+2?"]
    lines.insert(place, odd)
    assert [q for q, _, _ in read("\n".join(lines), need_answers=False)] == lines


@pytest.mark.parametrize(
    ("encoding", "question"),
    [
        ("cp1251", "Сколько будет два плюс два?"),
        ("gbk", "小明有三个苹果。一共有几个"),
        ("cp1252", "Wie viele Äpfel hat Jörg übrig?"),
        ("utf-8", "½ é"),
    ],
)
def test_a_file_in_another_encoding_gives_its_text(encoding, question):
    content = "".join(f"{question} {n}||<<2+2=4>> #### 4\n" for n in range(3)).encode(encoding)
    assert read(content)[0][0] == f"{question} 0"


def test_bars_stay_in_their_step_or_their_question():
    assert read("Q?||a||b c #### 1") == [("Q?", ["a||b", "c"], "1")]
    assert read("Is a || b?||x #### 1") == [("Is a || b?", ["x"], "1")]
    with pytest.raises(InputError, match="line 1: it has more than the limit of 10,000 steps"):
        read("Q?||" + "a " * 40_000 + "#### 1")


def test_each_file_is_parsed_once(gpt2, monkeypatch):
    parsed, find_records = [], text_files.find_records
    monkeypatch.setattr(
        text_files,
        "find_records",
        lambda path, *more: parsed.append(path) or find_records(path, *more),
    )
    Path("once.txt").write_text("".join(f"Once {n}?||a #### {n}\n" for n in range(200)))
    resolve("pretrained", gpt2, {"task": Texts(train="once.txt")})
    assert parsed == [Path("once.txt").absolute()]


@pytest.mark.parametrize("curriculum", ["text", "codi", "replace", "pause"])
def test_a_method_that_trains_on_steps_refuses_a_file_with_none(gpt2, curriculum):
    records = [{"question": f"q{n}", "work": "a", "answer": 1} for n in range(99)]
    Path("bare.json").write_text(json.dumps(records))
    settings = gpt2 | {"task": Texts(train="bare.json"), "curriculum": curriculum}
    with pytest.raises(
        InputError, match=r"trains on steps.* Its fields are question, work, answer"
    ):
        lyot_ray.train(settings, profile="pretrained")


def test_audit_and_a_dry_run_show_the_first_record(gpt2, lyot):
    records = [
        {"ID": n, "Body": f"Al has {n}.", "Question": "So?", "how": "x", "Answer": 1}
        for n in range(99)
    ]
    Path("all.json").write_text(json.dumps(records + records[:2]))
    found = lyot("audit", "all.json", "--format=json")
    assert found.json()["splits"] == {"all.json": {"tasks": 101, "repeats": 2}}
    assert "question: Al has 0. So?" in found.err
    assert "Unused fields: ID, how." in found.err
    assert "steps:    x" in lyot("audit", "all.json", "--field=steps={how}").err
    sets = (
        "task=texts",
        "task.train=all.json",
        "task.fields.steps={how}",
        f"model.pretrained={gpt2['model.pretrained']}",
    )
    shown = lyot(
        "tune",
        "single",
        "--profile=pretrained",
        *(f"--set={s}" for s in sets),
        "--dry-run",
        "--format=json",
    ).err
    assert all(words in shown for words in ("steps:    x", "Unused fields: ID.", "MB of disk"))


def test_eval_and_predict_take_fields_and_write_numbers_as_they_are(coconut, lyot):
    row, results = coconut
    stored = pandas.read_parquet(results / row.sweep / "predictions")
    asked, answer = stored.prompt[0], stored.prediction[0]
    Path("own.csv").write_text(f"q,gold\n{asked},${answer}.00\nOther,-3\nThird,=1+1\n")
    fields, where = ("--field=question={q}", "--field=answer={gold}"), f"--results={results}"
    (scored,) = lyot("eval", row.run_id, "--tasks=own.csv", *fields, where, "--format=json").json()
    assert (scored["acc"], scored["n"]) == (1 / 3, 3)
    found = lyot("predict", row.run_id, "own.csv", *fields, where, "--format=csv")
    assert [line.split(",")[3] for line in found.out.splitlines()[2:]] == ["-3", "'=1+1"]
    assert "1 of 3 right" in found.err
    assert lyot("eval", row.run_id, "--tasks=own.csv", fields[0], where).is_refusal(
        "fields are q, gold"
    )


@pytest.fixture
def hub(monkeypatch):
    """A stand-in for the Hub, on loopback. It answers each path with a status or with bytes."""
    answers = {}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            found = next((v for k, v in answers.items() if self.path.startswith(k)), 404)
            self.send_response(found if isinstance(found, int) else 200)
            code = {403: "GatedRepo", 404: "RepoNotFound"}.get(found, "")
            body = b"" if isinstance(found, int) else found
            headers = {"X-Error-Code": code, "X-Repo-Commit": "1" * 40, "ETag": '"abc"'}
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "HF_HUB_CACHE": str(Path("cache").absolute()),
        }.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)
        yield answers
        server.shutdown()


def test_a_file_may_be_on_the_hub(hub, gpt2, coconut, lyot):
    address, test_file = "hf://datasets/owner/sums/main/test.txt", gpt2["task"]["test"]
    hub["/datasets/owner/sums/resolve/main/main/test.txt"] = Path(test_file).read_bytes()
    assert Texts(train=address).source() == Texts(train=test_file).source()
    assert lyot("audit", address, "--format=json").json()["tasks"] == 16
    where = "--results", coconut[1], "--format=json"
    assert lyot("eval", coconut[0].run_id, "--tasks", address, *where).json()[0]["n"] == 16
    assert len(lyot("predict", coconut[0].run_id, address, *where).json()) == 16
    assert lyot("audit", "hf://datasets/owner/other/test.txt").is_refusal("no such repository")
    assert lyot("audit", "hf://datasets/owner/sums").is_refusal("add the path of one file")


@pytest.mark.parametrize(
    ("status", "cause"), [(403, "is gated"), (503, "status 503"), (404, "no such repository")]
)
def test_a_model_that_the_hub_withholds_is_refused_with_the_cause(hub, gpt2, status, cause):
    hub["/"] = status
    with pytest.raises(InputError, match=cause):
        resolve("pretrained", gpt2, {"model.pretrained": f"owner/model-{status}"})


@pytest.mark.skipif(not BENCHMARKS.is_dir(), reason="the benchmarks' files aren't here")
@pytest.mark.parametrize(
    ("name", "records", "opening", "answer"),
    [
        ("svamp.json", 100, "Each pack of dvds", "51"),
        ("gsm_hard.jsonl", 60, "Janet", "-9867630"),
        ("multiarith.jsonl", 600, "For Halloween", "39"),
        ("math500.jsonl", 60, "Convert the point", r"\left( 3, \frac{\pi}{2} \right)"),
        ("prontoqa.json", 30, "Jompuses are not shy", "B"),
        ("prosqa_valid.json", 300, "Every shumpus", "Tom is a lempus."),
    ],
)
def test_the_published_benchmarks_are_read(name, records, opening, answer):
    found = list(each_record(read_text_file(BENCHMARKS / name).records))
    assert (len(found), found[0].answer) == (records, answer)
    assert found[0].question.startswith(opening)
