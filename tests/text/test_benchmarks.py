"""Further test files: scored when a run ends or when they are added, and shown in the tables."""

import json
import re
import shutil
from pathlib import Path

import pandas
import pytest
from tiny_text import lines, settings_in

import lyot_ray
from lyot_ray import Comparison, SearchSpace, Texts
from lyot_ray.config.resolve import resolve
from lyot_ray.errors import InputError, LyotWarning

TEXT = {"curriculum": "text", "staging": "none", "max_epochs": 6, "optimizer.lr": 1e-2}
NEW, OTHER = lines()[1::9], lines()[2::12]


def written(name, some):
    Path(name).write_text("\n".join(some) + "\n")
    return name


def trained(base, arm="text", **more):
    return lyot_ray.train(base | TEXT | more, profile="pretrained", arm=arm)


@pytest.fixture
def base():
    return settings_in("files")


def test_a_benchmark_is_scored_as_eval_scores_its_file_and_is_no_part_of_the_id(base):
    files = {"task.benchmarks": {"GSM-Hard & co": written("new.txt", NEW)}}
    row = trained(base | files)
    assert row.run_id == resolve("pretrained", base, TEXT).run_id
    score = lyot_ray.load("metrics").set_index("metric").loc["test/GSM-Hard & co/acc"]
    by_eval = lyot_ray.evaluate(row, "new.txt").iloc[0]
    assert (score.value, score.n) == (by_eval.acc, len(NEW))
    stored = lyot_ray.load("predictions").query("benchmark.notna()")
    assert list(stored.text) == list(lyot_ray.load_model(row).predict("new.txt").text)
    table = lyot_ray.compare().iloc[0]
    assert (table["test/GSM-Hard & co/acc"], table.test_acc) == (score.value, row.test_acc)
    Path("new.txt").unlink()
    assert lyot_ray.evaluate(row).acc.item() == row.test_acc


def test_adding_or_changing_one_scores_it_and_trains_nothing(base, monkeypatch):
    before = trained(base)
    tables = {name: lyot_ray.load(name) for name in ("metrics", "predictions")}
    monkeypatch.setattr("lyot_ray.sweep.in_process.execute", None)
    base["task.benchmarks.new"] = written("new.txt", NEW)
    base["task.benchmarks.other"] = written("other.txt", OTHER)
    trained(base)
    written("new.txt", NEW[:5])
    after = trained(base)
    assert {name: each["n"] for name, each in after.benchmark_scores.items()} == {
        "new": 5,
        "other": len(OTHER),
    }
    assert (after.train_seconds, after.status) == (before.train_seconds, before.status)
    predictions = pandas.read_parquet("results/python/predictions")
    assert predictions.benchmark.value_counts().to_dict() == {"other": len(OTHER), "new": 5}
    assert lyot_ray.load("predictions").query("benchmark.isna()").equals(tables["predictions"])
    metrics = lyot_ray.load("metrics")
    assert list(metrics.metric).count("test/new/acc") == 1
    assert metrics[~metrics.metric.str.match("test/(new|other)/")].equals(tables["metrics"])

    monkeypatch.setattr("lyot_ray.training.rescoring.add_benchmarks", None)
    Path("new.txt").write_bytes(b"\xef\xbb\xbf" + "\r\n".join(NEW[:5]).encode())
    assert trained(base).benchmarks == after.benchmarks


def test_a_run_with_no_checkpoint_keeps_its_scores_and_says_what_it_lacks(base):
    row = trained(base, max_epochs=1)
    shutil.rmtree("results/python/checkpoints")
    with pytest.warns(LyotWarning, match="text seed 0 on new has no score"):
        again = trained(base | {"task.benchmarks.new": written("new.txt", NEW)}, max_epochs=1)
    assert (again.test_acc, again.benchmarks) == (row.test_acc, None)


def test_trained_validated_and_repeated_questions_are_left_out(base):
    seen = [
        Path(f"files/{name}.txt").read_text().splitlines()[0] for name in ("train", "validation")
    ]
    base["task.benchmarks.new"] = written("new.txt", [*seen, *NEW, NEW[0]])
    with pytest.warns(LyotWarning) as heard:
        row = trained(base, max_epochs=1)
    said = " ".join(str(each.message) for each in heard)
    assert "2 question(s) of new are also for training or validation" in said
    assert "1 question(s) of new repeat" in said
    assert (row.benchmark_scores["new"]["n"], row.benchmark_scores["new"]["left_out"]) == (24, 2)


@pytest.mark.parametrize(
    ("benchmarks", "message"),
    [
        ({"a": "absent.txt"}, "there is no file absent.txt"),
        ({"a": "bare.jsonl"}, "the benchmark a: .*task 1 has no answer"),
        ({"a": "files/train.txt"}, "every question of the benchmark a"),
        ({"a": "long.txt"}, r"benchmark a: record 1 takes \d+ positions"),
        ({"a/b": "files/test.txt"}, "none of them a dot or a slash"),
        ({"steps": "files/test.txt"}, "tables have a use for it"),
        (["files/test.txt"], "it takes files by name"),
    ],
)
def test_a_bad_benchmark_is_refused_before_training(base, benchmarks, message):
    written("bare.jsonl", [json.dumps({"question": "Why?"})])
    written("long.txt", ["why " * 200 + "||<<1>> #### 1"])
    with pytest.raises(InputError, match=message):
        trained(base | {"task.benchmarks": benchmarks})
    assert not Path("results/python/runs").exists()


def test_a_task_of_plain_words_takes_benchmarks_too():
    def records(numbers):
        return [
            json.dumps({"question": " ".join(f"{n:03}"), "steps": ["1"], "answer": "1"})
            for n in numbers
        ]

    files = (
        written("train.jsonl", records(range(300))),
        written("new.jsonl", records(range(300, 320))),
    )
    task = Texts(train=files[0], benchmarks={"new": files[1]})
    row = lyot_ray.train({"task": task, "max_epochs": 1, "steps_per_epoch": 2}, profile="scratch")
    assert row.benchmark_scores["new"]["acc"] == lyot_ray.evaluate(row, files[1]).acc.item()


def test_a_planned_comparison_needs_its_benchmark(base, lyot):
    arms = {"a": TEXT, "b": TEXT | {"batch_size": 4}}
    base["task.benchmarks.svamp"] = written("new.txt", NEW)
    source = (
        "from lyot_ray import *\nspace = SearchSpace(base={}, arms={}, profiles=['pretrained'], "
        "comparisons=[Comparison(a='a', b='b', on='swamp')])"
    )
    Path("space.py").write_text(source.format(base, arms))
    assert "did you mean 'svamp'?" in lyot("tune", "space.py", "--dry-run").err
    assert Comparison(a="a", b="b", on="test/svamp/acc").on == "svamp"
    assert SearchSpace(base=base, arms=arms).arms


def test_the_tables_and_the_report_of_a_study_on_text(base, lyot):
    hostile = "<script>alert(1)</script> 100% \\end"
    new = [NEW[0].replace("Case", hostile).replace("#### ", "#### 7"), *NEW[1:]]
    base = settings_in("files", positions=160) | {
        "task.benchmarks": {"a_b & c": written("new.txt", new)}
    }
    for seed in (0, 1):
        row = trained(base, seed=seed)
        thinks = trained(base, "<coconut>", seed=seed, curriculum="replace", max_epochs=2)
    lyot_ray.evaluate("python/<coconut>/*", "new.txt", thoughts=[0, 2])

    shown = lyot("compare", "--versus", "text", "--versus", "<coconut>", "--on", "a_b & c").out
    assert re.search(r"arm +test acc +a_b & c", shown)
    assert re.search(r"arm +thoughts +tokens +passes +ms", shown)
    assert not re.search("solved|exhausted|steps  ", shown.partition("Settings")[0])
    table = lyot_ray.compare(versus=["text", "<coconut>"], on="a_b & c").set_index("arm")
    (verdict,) = table.verdicts["text"]
    on_it = table["test/a_b & c/acc"]
    assert verdict["difference"] == pytest.approx(on_it["text"] - on_it["<coconut>"])
    assert (table.thoughts["text"], table.thoughts["<coconut>"]) == (0, thinks.test_thoughts)
    assert (
        "did you mean 'a_b & c'"
        in lyot("compare", "--versus=text", "--versus=<coconut>", "--on=a_b c").err
    )

    page = lyot_ray.report("python", "out").read_text()
    latex = Path("out/paper.tex").read_text()
    assert r"arm & test & a\_b \& c & thoughts & tokens & passes & ms" in latex
    assert f"text & {100 * table.test_acc['text']:.1f} & {100 * on_it['text']:.1f} & 0.0 &" in latex
    assert row.test_hardware in latex
    assert re.search(r"Budgets differ: .* steps\.", shown)[0] in latex
    assert {"cost.pdf", "thoughts.pdf"} <= {each.name for each in Path("out").iterdir()}
    assert "new.txt, 2 thoughts" in page
    answers = Path("out/answers.html").read_text()
    assert "&lt;script&gt;alert(1)&lt;/script&gt; 100% \\end" in answers
    assert "<script" not in answers
    assert "<coconut>" not in answers
    stored = lyot_ray.load("predictions").merge(lyot_ray.load()[["run_id", "arm", "seed"]])
    wrong = stored.query("arm == 'text' and seed == 0 and benchmark.isna() and not correct")
    assert f"text, on the test split, seed 0: {len(wrong)} of 16" in answers


def test_a_benchmarks_steps_take_no_positions(base):
    base["task.benchmarks.long"] = written("long.txt", ["Why?||" + "<<1>> " * 99 + "#### 1"])
    row = trained(base, max_epochs=0)
    assert row.benchmark_scores["long"]["n"] == lyot_ray.evaluate(row, "long.txt").n.item() == 1


def test_seeds_that_were_scored_on_unlike_files_make_no_mean(base):
    for seed, some in enumerate([NEW, OTHER]):
        trained(base | {"task.benchmarks.new": written("new.txt", some)}, max_epochs=0, seed=seed)
    table = lyot_ray.compare()
    assert table["test/new/acc"].isna().all()
    assert any("The file of new has changed" in note for note in table.attrs["notes"])
