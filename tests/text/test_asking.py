"""What a model wrote and what that cost, with samples, with no training, and by other methods."""

from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, readmes_answer
from tiny_text import lines, save_model, settings_in
from transformers import AutoModelForCausalLM, AutoTokenizer

import lyot_ray
from lyot_ray.bench.measure import peak_bytes
from lyot_ray.config.resolve import resolve
from lyot_ray.errors import InputError, LyotWarning
from lyot_ray.model.packed import Packed
from lyot_ray.probes.sampling import majority, pass_at
from lyot_ray.tasks.answers import loose_answer

SHORT = {"max_epochs": 3, "optimizer.lr": 1e-2, "precision": "float32", "staging": "none"}
LORA = {"model.lora.r": 8, "model.lora.embeddings": "all"}
METHODS = {
    "text": {"curriculum": "text", "max_epochs": 12},
    "replace": {"curriculum": "replace", "thought": "mixture", "max_latent_stage": 1},
    "pause": {"curriculum": "pause", "max_latent_stage": 1},
    "codi-rows": {"curriculum": "codi-rows", "curriculum.thoughts": 2},
    "codi": {"curriculum": "codi", "curriculum.thoughts": 2, "thought": "projected", **LORA},
    "pccot": {"curriculum": "pccot", "curriculum.thoughts": 5, "curriculum.iterations": 2, **LORA},
    "sim-cot": {"curriculum": "sim-cot", "curriculum.thoughts": 2, **LORA},
    "colar": {
        "curriculum": "colar",
        "curriculum.thoughts": 12,
        "model.lora": None,
        "max_epochs": 12,
        "curriculum.compression": 4,
    },
}
PROMPTS = [line.partition("||")[0] for line in lines()[1:40:8]]


@pytest.fixture(scope="module")
def run_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("asking")
    base, results, rows = settings_in(folder, positions=160) | SHORT, folder / "results", {}

    def run(name):
        if name not in rows:
            where = {"profile": "pretrained", "results": results, "arm": name}
            rows[name] = lyot_ray.train(base | METHODS[name], **where)
        stored = lyot_ray.load("predictions", results=results)
        return rows[name], stored[stored.run_id == rows[name].run_id], results

    return run


@pytest.mark.parametrize(
    ("name", "thoughts", "passes_before_text"),
    [("text", 0, 1), ("replace", 2, 3), ("pause", 2, 1), ("codi", 2, 3), ("pccot", 5, 4)],
)
def test_each_answer_records_its_cost(run_of, name, thoughts, passes_before_text):
    row, stored, _ = run_of(name)
    assert set(stored.thoughts) == {thoughts}
    assert list(stored.passes) == list(passes_before_text + stored.tokens - 1)
    means = row.test_thoughts, row.test_tokens, row.test_passes
    assert means == pytest.approx(tuple(stored[["thoughts", "tokens", "passes"]].mean()))
    assert row.test_seconds > 0
    assert (row.test_batch_size, row.test_hardware.endswith("; threads 1")) == (16, True)


def test_a_row_of_colar_pays_only_for_its_own_thoughts(run_of):
    _, stored, _ = run_of("colar")
    assert stored.thoughts.nunique() > 1
    assert list(stored.passes) == list(stored.thoughts + stored.tokens)


def test_on_graphs_of_mixed_depth_a_row_pays_only_for_its_own_thoughts():
    lyot_ray.train(
        TINY
        | {
            "task": "dag",
            "curriculum.budget": "depth",
            "data.node_ids": 40,
            "model.n_positions": 256,
        }
    )
    stored = lyot_ray.load("predictions")
    assert stored.thoughts.nunique() > 1
    assert list(stored.passes) == list(stored.thoughts + 1)


@pytest.mark.parametrize("name", METHODS)
def test_each_method_exports_with_lines_that_give_its_stored_answers(run_of, name):
    row, stored, results = run_of(name)
    lyot_ray.load_model(row, results=results).export("out")
    assert "lyot_ray" not in Path("out/README.md").read_text()
    assert list(map(readmes_answer("out"), stored.prompt[:6])) == list(stored.prediction[:6])
    assert list(lyot_ray.load_model("out").generate(stored.prompt).text) == list(stored.text)


def test_generate_gives_the_whole_text(run_of):
    row, stored, results = run_of("text")
    found = (model := lyot_ray.load_model(row, results=results)).generate(stored.prompt)
    assert list(found) == ["prompt", "sample", "text", "answer", "thoughts", "tokens"]
    for column, own in {"text": "text", "answer": "prediction", "tokens": "tokens"}.items():
        assert list(found[column]) == list(stored[own])
    assert model.tokenizer.decode(model.tokenizer.encode(PROMPTS[0])) == PROMPTS[0]


@pytest.mark.parametrize(("name", "temperature"), [("text", 1.0), ("pccot", 1.5), ("colar", 0.0)])
def test_a_sample_is_the_same_in_any_batch(run_of, name, temperature, monkeypatch):
    row, _, results = run_of(name)
    model, before = lyot_ray.load_model(row, results=results), torch.get_rng_state()
    together = model.generate(PROMPTS, 6, temperature)
    assert torch.equal(torch.get_rng_state(), before)
    assert list(together["sample"][:7]) == [0, 1, 2, 3, 4, 5, 0]
    assert len(together.drop_duplicates(["prompt", "text", "thoughts"])) > len(PROMPTS)
    monkeypatch.setattr("lyot_ray.evaluation.predicting.RAGGED_ROWS_AT_ONCE", 2)
    alone = model.generate(PROMPTS[2], 3, temperature)
    assert alone.equals(together[12:15].reset_index(drop=True))
    assert model.generate(PROMPTS[2], 1, temperature).equals(alone[:1])


def test_samples_share_one_pass_over_their_question(run_of, monkeypatch):
    row, _, results = run_of("codi")
    model, rows, run = lyot_ray.load_model(row, results=results), [], Packed.__call__
    model.generate(PROMPTS)
    monkeypatch.setattr(
        Packed,
        "__call__",
        lambda self, chunk: rows.append(len(chunk.embeddings)) or run(self, chunk),
    )
    model.generate(PROMPTS[:2], 8, 1.0)
    assert rows[:2] == [2, 16]


def test_tokens_are_drawn_from_the_models_distribution_at_that_temperature():
    settings = {"model.max_new_tokens": 1}
    model = lyot_ray.load_model(save_model("tiny"), settings=settings)
    drawn = model.generate(PROMPTS[0], 3000, 0.25).text.value_counts(normalize=True)
    tokens = torch.tensor([model.tokenizer.encode(PROMPTS[0] + "\n")])
    chances, top = (model.gpt2(tokens).logits[0, -1] / 0.25).softmax(dim=0).topk(20)
    expected = {model.tokenizer.decode(t): p for t, p in zip(top, chances.tolist(), strict=True)}
    expected.pop("\ufffd", None)  # which many bytes are shown as
    assert max(expected.values()) > 0.03
    assert {text: drawn.get(text, 0) for text in expected} == pytest.approx(expected, abs=0.02)


def test_pass_at_k_is_the_mean_over_all_sets_of_k_samples():
    marks = np.random.default_rng(0).random((20, 6)) < 0.3
    expected = [
        [np.mean([any(c) for c in combinations(row, k + 1)]) for k in range(6)] for row in marks
    ]
    assert pass_at(marks) == pytest.approx(np.array(expected))


def test_a_vote_leaves_out_non_answers_and_splits_a_tie():
    votes = ["1", "2", "1", None, None, "1", "1", "2", None, None, None, None]
    marks = np.array([each == "1" for each in votes]).reshape(4, 3)
    assert majority(votes, marks).tolist() == [1, 1, 0.5, 0]


def test_eval_keeps_the_scores_of_samples_beside_the_greedy_one(run_of, lyot):
    row, stored, results = run_of("text")
    sampled = lyot_ray.evaluate(row, samples=5, temperature=0.7, results=results).iloc[0]
    written = lyot_ray.load_model(row, results=results).generate(stored.prompt, 5, 0.7)
    is_right = (written.answer.to_numpy() == stored.answer.to_numpy().repeat(5)).reshape(-1, 5)
    assert 0 < sampled.acc < sampled.pass_at_k
    assert (sampled.acc, sampled.pass_at_k) == pytest.approx(
        (is_right.mean(), is_right.any(1).mean())
    )
    assert "pass_at_k" not in lyot_ray.evaluate(row, results=results)
    kept = lyot_ray.load("evaluations", results=results).query(
        f"run_id == '{row.run_id}' and depth.isna()"
    )
    assert sorted(kept.vote.fillna(-1)) == [-1, sampled.vote]
    assert (kept.seconds > 0).all()
    shown = lyot("eval", row.run_id, "--results", results, "--samples", 5)
    assert "pass@4" in shown.out
    assert "one answer 5 times: set a temperature" in shown.err


@pytest.mark.parametrize(
    "bad",
    [
        {"samples": 0},
        {"samples": 2.5},
        {"temperature": -1},
        {"temperature": 1e-40},
        {"temperature": float("nan")},
        {"device": "tpu"},
        {"device": "cuda:9"},
    ],
    ids=str,
)
def test_a_bad_way_to_ask_is_refused(run_of, bad):
    row, _, results = run_of("text")
    with pytest.raises(InputError, match=next(iter(bad))):
        lyot_ray.evaluate(row, results=results, **bad)


def test_a_run_is_asked_with_other_options_and_its_score_says_so(run_of):
    row, _, results = run_of("pccot")
    usual = lyot_ray.evaluate(row, settings={"curriculum.iterations": 2}, results=results)
    more = lyot_ray.evaluate(row, settings={"curriculum.iterations": 5}, results=results)
    assert "inference" not in usual
    assert (more.passes - more.tokens).item() == (usual.passes - usual.tokens).item() + 3
    kept = lyot_ray.load("evaluations", results=results).query(
        f"run_id == '{row.run_id}' and depth.isna()"
    )
    assert sorted(kept.inference.fillna("")) == ["", "curriculum.iterations=5"]
    jacobi, in_turn = (
        lyot_ray.load_model(row, results=results, settings=settings).thoughts(PROMPTS)
        for settings in ({"curriculum.iterations": 5}, {"curriculum": "codi"})
    )
    assert torch.allclose(jacobi, in_turn, atol=1e-3)


def test_another_method_takes_the_modules_that_it_needs_or_is_refused(run_of):
    row, stored, results = run_of("sim-cot")
    as_codi = lyot_ray.load_model(row, results=results, settings={"curriculum": "codi"})
    assert list(as_codi.generate(stored.prompt).text) == list(stored.text)
    as_text = lyot_ray.load_model(
        run_of("replace")[0], results=results, settings={"curriculum": "text"}
    )
    assert as_text.generate(PROMPTS[0]).thoughts.item() == 0
    refusals = {
        "curriculum": ("colar", "needs the module head"),
        "batch_size": (4, "can't be changed"),
    }
    for key, (value, message) in refusals.items():
        with pytest.raises(InputError, match=message):
            lyot_ray.load_model(row, results=results, settings={key: value})


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("So 3 + 4 = 7 eggs.", "7"),
        ("It costs $1,200.50, I think", "1200.50"),
        ("That is 9-12", "12"),
        ("It fell to -3.", "-3"),
        ("It is \u22124", "-4"),
        ("In 2020, 1,2 or .5", ".5"),
        ("### Step 1: add\nIt is 18 now", "18"),
        ("### Solution\nIt is 18 now", "18"),
        ("2 and 5\n#### $7.\nQuestion 2", "7"),
        ("Of 3 cases ### yes", "yes"),
        ("### 1/2", "1/2"),
        ("So she ate 1/2 of it.", "1/2"),
        ("It is -3/4.", "-3/4"),
        (r"It is $\boxed{\frac{1}{2}}$", r"\frac{1}{2}"),
        ("So 48/2=24", "24"),
        ("It was on 3/14/2020", "2020"),
        ("They cost $5/day", "5"),
        ("No idea.", ""),
    ],
)
def test_an_untrained_models_answer(text, answer):
    assert loose_answer(text, "###") == answer


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_a_pretrained_model_writes_what_transformers_does(architecture):
    folder = save_model("tiny", architecture)
    found = lyot_ray.load_model(folder, settings={"model.max_new_tokens": 12}).generate(PROMPTS)
    stock, tokenizer = (
        each.from_pretrained(folder) for each in (AutoModelForCausalLM, AutoTokenizer)
    )
    for prompt, text in zip(PROMPTS, found.text, strict=True):
        tokens = tokenizer(prompt + "\n", return_tensors="pt").input_ids
        theirs = stock.generate(tokens, max_new_tokens=12, do_sample=False)[0, tokens.shape[1] :]
        assert text == tokenizer.decode(theirs[theirs != tokenizer.eos_token_id])
    assert list(found.answer) == [loose_answer(text, "###") for text in found.text]


def test_an_untrained_arm_stands_beside_the_one_that_trains(lyot):
    base = settings_in("files") | {"staging": "none", "model.max_new_tokens": 8}
    said = lyot_ray.load_model("files/gpt2", settings={"model.max_new_tokens": 8}).generate(
        [line.partition("||")[0] for line in lines()[1::3]]
    )
    said = said[said.answer != ""][:6]
    Path("own.txt").write_text(
        "".join(f"{r.prompt}|| #### {r.answer}\n" for r in said.itertuples())
    )
    base["task.benchmarks.own"] = "own.txt"
    untrained = lyot_ray.train(base | {"max_epochs": 0}, profile="pretrained", arm="untrained")
    with pytest.warns(LyotWarning, match="max_new_tokens=8"):
        text = lyot_ray.train(base | {"curriculum": "text", "max_epochs": 1}, profile="pretrained")
    assert (untrained.epochs, untrained.status, untrained.curriculum) == (0, "exhausted", "text")
    assert untrained.config_id != text.config_id
    assert untrained.benchmark_scores["own"]["acc"] == 1
    again = lyot_ray.train(base | {"max_epochs": 0}, profile="pretrained", arm="untrained")
    assert again.heartbeat == untrained.heartbeat
    for source in ("python/untrained/0", "files/gpt2"):
        shorter = "--set", "model.max_new_tokens=8"
        assert (
            lyot("eval", source, "--tasks=own.txt", *shorter, "--format=json").json()[0]["acc"] == 1
        )
        assert (
            f"{len(said)} of {len(said)} right" in lyot("predict", source, "own.txt", *shorter).err
        )
    assert "has no tasks of its own" in lyot("eval", "files/gpt2").err
    assert "Scored with no training: untrained." in lyot("compare").out
    assert lyot("show", "python/untrained/0").code == lyot("ls", "--sweep=python").code == 0
    assert "untrained" in lyot_ray.report("python", "out").read_text()


def test_ten_times_the_questions_take_no_more_of_torchs_memory(run_of, monkeypatch):
    row, _, results = run_of("text")
    model = lyot_ray.load_model(row, results=results, settings={"model.max_new_tokens": 2})
    monkeypatch.setattr("lyot_ray.evaluation.predicting.RAGGED_ROWS_AT_ONCE", 8)
    model.answer(PROMPTS)
    few, many = (peak_bytes(partial(model.answer, PROMPTS[:1] * n)) for n in (16, 160))
    assert many < 1.2 * few


def test_a_larger_budget_for_all_arms_leaves_an_untrained_one_as_it_is(lyot):
    arms = {"untrained": {"max_epochs": 0}, "trained": {}}
    Path("space.py").write_text(f"import lyot_ray\nspace = lyot_ray.SearchSpace(arms={arms})")
    planned = lyot("tune", "space.py", "--dry-run", "--set=max_epochs=3", "--format=json").json()
    assert [run["config"]["max_epochs"] for run in planned] == [0, 3]


def test_a_hook_shows_when_a_model_is_asked_otherwise(run_of):
    row, _, results = run_of("pccot")
    model, calls = lyot_ray.load_model(row, results=results), []
    model.gpt2.transformer.h[0].register_forward_hook(lambda *_: calls.append(1))
    model.evaluate(settings={"curriculum.iterations": 1, "model.max_new_tokens": 1})
    assert len(calls) == 3


@pytest.mark.parametrize("name", ["codi", "pccot"])
def test_with_no_thoughts_a_student_keeps_its_markers(run_of, name):
    row, _, results = run_of(name)
    taken_away = lyot_ray.load_model(row, results=results).probabilities(PROMPTS[0], 0)
    having_none = lyot_ray.load_model(row, results=results, settings={"curriculum.thoughts": 0})
    assert taken_away.equals(having_none.probabilities(PROMPTS[0]))


@pytest.mark.parametrize("name", ["text", "replace", "codi", "pccot"])
def test_a_sample_costs_the_passes_that_a_greedy_answer_does(run_of, name):
    row, _, results = run_of(name)
    with pytest.warns(LyotWarning, match="set a temperature"):
        sampled = lyot_ray.load_model(row, results=results).evaluate(samples=2)
    assert sampled.passes["all"] == pytest.approx(row.test_passes)


def test_a_spellings_name_replaces_all_of_a_runs_own(run_of):
    row, _, results = run_of("codi")
    model = lyot_ray.load_model(row, results=results, settings={"model.spelling": "colar"})
    assert model.settings["model"]["spelling"]["answer"] == "###Answer:{answer}"


def test_an_untrained_model_keeps_the_settings_that_it_is_given_or_is_refused():
    base = settings_in("files") | {"max_epochs": 0}
    assert resolve("pretrained", base).model.last_number
    assert not resolve("pretrained", base, {"model.last_number": False}).model.last_number
    with pytest.raises(InputError, match="set curriculum"):
        resolve("pretrained", base, {"init.arm": "text"})
    with pytest.raises(InputError, match="go by the stages"):
        lyot_ray.load_model("files/gpt2", settings={"curriculum": "replace"})
