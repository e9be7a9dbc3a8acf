"""A run on text: its epochs, its resuming, and each command on it."""

import json
import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import pandas
import pytest
import torch
from helpers import folder_at, readmes_answer
from tiny_text import forget_what_was_loaded, lines, settings_in

import lyot_ray
from lyot_ray import cache
from lyot_ray.checkpoints import pace
from lyot_ray.checkpoints.format import Checkpoint
from lyot_ray.config.resolve import recorded_config, resolve
from lyot_ray.records import Outcome, Status
from lyot_ray.store.location import Location
from lyot_ray.store.reading import read_runs
from lyot_ray.sweep.planning.rows import new_row
from lyot_ray.sweep.planning.starts import fill_cache
from lyot_ray.tasks import texts
from lyot_ray.tasks.splits import Split
from lyot_ray.training.data import RunData
from lyot_ray.training.process import callers_settings_kept
from lyot_ray.training.run import Observer, execute


def test_the_profile_is_metas_recipe(gpt2):
    config = resolve("pretrained", {key: gpt2[key] for key in ("task", "model.pretrained")})
    assert (config.optimizer.lr, config.optimizer.weight_decay, config.batch_size) == (
        1e-4,
        0.01,
        128,
    )
    assert (config.c_thought, config.max_latent_stage, config.staging.epochs_per_stage) == (2, 3, 3)
    assert (config.reset_optimizer, config.uniform_prob, config.max_epochs) == ("epoch", 0, 25)


def test_an_epoch_has_each_record_once(gpt2):
    config = resolve("pretrained", gpt2)
    batches = [tasks.table()["prompt"] for tasks in RunData(config).epoch_tasks(1)]
    assert (list(map(len, batches)), config.epoch_steps) == ([8, 8, 8, 8, 8, 2], 6)
    assert len({prompt for batch in batches for prompt in batch}) == 42


class Stops(Observer):
    """After so many steps: in good order, or as if its process were killed."""

    def __init__(self, steps, crashes=False):
        self.left, self.crashes = steps, crashes

    def doing(self, activity):
        self.left -= ": step " in activity
        if self.crashes and self.left < 0:
            raise SystemExit

    def stop_request(self):
        return Outcome(Status.INTERRUPTED, "asked") if self.left == 0 and not self.crashes else None


@pytest.mark.parametrize(("steps", "crashes"), [(2, False), (9, False), (9, True)])
def test_a_run_goes_on_from_within_an_epoch_exactly(gpt2, steps, crashes, monkeypatch):
    monkeypatch.setattr(pace.CheckpointPace, "is_due_within_an_epoch", lambda _: crashes)
    config = resolve(
        "pretrained", gpt2, {"max_epochs": 2, "thought": "projected", "staging.start": 1}
    )
    row, whole, cut = new_row(config, "s", "a", {}), folder_at("whole"), folder_at("cut")
    execute(config, whole, row, Observer())
    with pytest.raises(SystemExit) if crashes else chdir("."):
        execute(config, cut, row, Stops(steps, crashes))
    execute(config, cut, row, counter := Stops(1000))
    assert 1000 - counter.left == 12 - steps
    a, b = (Checkpoint.read(Location(read_runs(each)[0].checkpoint)) for each in (whole, cut))
    assert a.history == b.history
    torch.testing.assert_close(a.weights, b.weights, atol=0, rtol=0)
    assert not (cut.checkpoints(row.run_id) / "partway.safetensors").exists()


def test_a_worker_needs_only_the_sweeps_stock_and_tokenises_nothing(folder, monkeypatch):
    forget_what_was_loaded()
    config = resolve("pretrained", settings_in("files"), {"max_epochs": 1})
    RunData(config).split(Split.TEST)
    fill_cache([config], folder)
    shutil.rmtree("files/gpt2")
    forget_what_was_loaded()
    monkeypatch.setattr(texts, "read_text_file", None)
    with cache.cached_in(folder.cache):
        config = recorded_config(config.settings())
    outcome = execute(config, folder, new_row(config, "s", "a", {}), Observer())
    assert outcome.status is Status.EXHAUSTED


def stored_predictions(row, results="results"):
    return pandas.read_parquet(Path(results, row.sweep, "predictions"))


@pytest.mark.parametrize(
    ("architecture", "curriculum"),
    [
        ("gpt2", "replace"),
        ("llama", "replace"),
        ("gpt2", "text"),
        ("llama", "pause"),
        ("gpt2", "remove"),
    ],
)
def test_a_checkpoint_and_its_export_answer_as_the_run_did_without_its_files(
    architecture, curriculum
):
    quick = {"curriculum": curriculum, "staging": "none", "max_epochs": 3, "optimizer.lr": 1e-2}
    row = lyot_ray.train(settings_in("files", architecture) | quick, profile="pretrained")
    shutil.rmtree("files")
    forget_what_was_loaded()
    stored, model = stored_predictions(row), lyot_ray.load_model(row.run_id)
    assert model.answer(list(stored.prompt)) == list(stored.prediction)
    model.export("out")
    assert list(map(readmes_answer("out"), stored.prompt)) == list(stored.prediction)
    assert lyot_ray.load_model("out").answer(list(stored.prompt)) == list(stored.prediction)
    assert str(Path.cwd()) not in Path("out/config.json").read_text()


def test_decoding_ends_when_every_row_has(coconut):
    row, results = coconut
    model, passes = lyot_ray.load_model(row.run_id, results=results), []
    model.gpt2.transformer.register_forward_hook(lambda *_: passes.append(1))
    assert model.answer(stored_predictions(row, results).prompt[0]).isdecimal()
    assert len(passes) <= 7 + 5


def test_every_command_works_on_it(coconut, gpt2, lyot):
    (row, results), test_file = coconut, gpt2["task"]["test"]
    where = "--results", results
    assert row.run_id[:6] in lyot("ls", "--sweep", row.sweep, *where).out
    assert f"{row.test_acc:.3f}" in lyot("compare", "--sweep", row.sweep, *where).out
    for more in ([], ["--tasks", test_file]):
        (scored,) = lyot("eval", row.run_id, *more, *where, "--format", "json").json()
        assert (scored["acc"], scored["n"]) == (row.test_acc, 16)
    assert (
        "trained on all" in lyot("eval", row.run_id, "--tasks", gpt2["task"]["train"], *where).err
    )
    Path("asked.txt").write_text("Case 1: add 1 and 2.\n" + Path(test_file).read_text())
    found = lyot("predict", row.run_id, "asked.txt", *where, "--format", "json").json()
    assert [each["answer"] for each in found[1:]] == list(
        stored_predictions(row, results).prediction
    )
    assert found[0]["target"] is None
    shown = lyot("probe", row.run_id, "--picture", "lens.png", *where).out
    assert re.search(r"thought 6 .* \d\.\d\d", shown)
    assert "zeroed" in shown
    assert Path("lens.png").stat().st_size
    assert lyot("report", "--out=report", "--sweep", row.sweep, *where).code == 0
    command = shlex.split(lyot_ray.describe(row.run_id, results=results)["command"])
    assert json.dumps(lyot(*command[1:], "--dry-run", "--format", "json").json()).count(row.run_id)


def test_the_lens_and_a_patch_see_its_thoughts(coconut):
    model, prompt = (
        lyot_ray.load_model(coconut[0].run_id, results=coconut[1]),
        "Case 9: add 1 and 2.",
    )
    lens, thoughts = model.probabilities(prompt), model.thoughts(prompt)
    expected = model.gpt2.lm_head(thoughts).softmax(dim=1)
    torch.testing.assert_close(torch.tensor(lens.to_numpy()[:6]), expected)
    assert lens.sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-5)
    same, other = (model.probabilities(prompt, patch={2: v}) for v in (thoughts[1], -thoughts[1]))
    assert same.to_numpy() == pytest.approx(lens.to_numpy(), abs=1e-5)
    assert other.iloc[-1].to_numpy() != pytest.approx(lens.iloc[-1].to_numpy(), abs=1e-7)


def test_a_run_can_start_from_it_or_fork_it(coconut, gpt2):
    row, results = coconut
    for start in (
        {"init.checkpoint": row.run_id, "max_epochs": 1},
        {"fork": f"{row.run_id}@6", "max_epochs": 7},
    ):
        settings = gpt2 | start | {"staging": "none", "optimizer.lr": 1e-12}
        child = lyot_ray.train(settings, profile="pretrained", results=results, sweep=min(start))
        assert list(stored_predictions(child, results).prediction) == list(
            stored_predictions(row, results).prediction
        )


@pytest.mark.slow
def test_the_benchmark_races_it_against_transformers(gpt2, lyot):
    assert lyot("bench", "--part=text").is_refusal("--texts FILE")
    Path("lines.txt").write_text("\n".join(lines()))
    tiny = f"--set=model.pretrained={gpt2['model.pretrained']}", "--set=model.max_new_tokens=4"
    with callers_settings_kept():
        found = lyot(
            "bench", "--part=text", "--texts=lines.txt", "--repeats=1", *tiny, "--format=json"
        )
    targets = {figure["target"]: figure["value"] for figure in found.json() if figure["target"]}
    assert targets.keys() == {"<= 0.28", "<= 0.7", "<= 1", "<= 1.5"}
    assert min(targets.values()) > 0


def test_a_run_is_scored_on_its_files_where_its_sweep_last_found_them():
    settings = settings_in("before") | {"max_epochs": 1, "staging": "none", "curriculum": "text"}
    first = lyot_ray.train(settings, profile="pretrained")
    Path("before").rename("after")
    moved = json.loads(json.dumps(settings).replace("before/", "after/")) | {"max_epochs": 2}
    assert lyot_ray.train(moved, profile="pretrained").run_id == first.run_id
    earlier = f"{first.run_id}@1"
    assert lyot_ray.evaluate(earlier).acc.item() == first.test_acc
    assert len(lyot_ray.load_model(earlier).tasks(3)) == 3
