"""Search spaces and bad input. Nothing here starts Ray."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, TINY, folder_at, stored_run

import lyot_ray
from lyot_ray.store.claim import claim

HEADER = "from lyot_ray import *\nfrom ray import tune\n"


def space(arguments, before=""):
    Path("space.py").write_text(f"{HEADER}{before}\nspace = SearchSpace({arguments})\n")
    return "space.py"


@pytest.fixture
def plan(lyot):
    return lambda *arguments: lyot("tune", *arguments, "--dry-run", "--format", "json")


def test_the_default_sweep_has_its_eight_arms(plan):
    result = plan("star2x5", "--seeds", 2, "--profile", "laptop")
    runs = result.json()
    assert [run["seed"] for run in runs] == [0] * 8 + [1] * 8
    assert len({run["run_id"] for run in runs}) == 16
    configs = {run["arm"]: run["config"] for run in runs}
    adaptive, matched = configs["s2x5r-adaptive"], configs["s2x5-matched"]
    assert {key for key in adaptive if adaptive[key] != matched[key]} == {"curriculum"}
    assert {run["action"] for run in runs} == {"train"}
    assert "warning: s2x5-adaptive" in result.err
    assert not Path("results").exists()


ON_TEXT = re.compile(r'"texts"|model\.pretrained')


@pytest.mark.parametrize(
    "file",
    [f for f in sorted((ROOT / "search_spaces").glob("*.py")) if not ON_TEXT.search(f.read_text())],
    ids=lambda f: f.stem,
)
def test_each_bundled_space_plans_within_80_columns(lyot, file):
    result = lyot("tune", file.stem, "--dry-run", "--profile", "laptop", "--seeds", 1)
    title, _, _, *rows = result.out.splitlines()
    rows = [row for row in rows if len(row.split()) > 1]  # a long label takes a second line
    assert f": {len(rows)} run(s)" in title
    assert all(row.endswith("train") for row in rows)


def test_a_dry_run_imports_no_ray():
    code = "import sys, atexit; atexit.register(lambda: print('ray' in sys.modules))\n"
    code += "from lyot_ray.cli.app import main; main(['tune', 'chain10', '--dry-run'])"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.endswith("False\n")
    assert "as this machine has" in result.stderr


def test_grids_and_samplers_are_the_same_every_time(plan):
    base = '{"loss": tune.grid_search(["ce", "set"]), "optimizer.lr": tune.loguniform(1e-4, 1e-2)}'
    few, more = (plan(space(f"base={base}, samples={n}, seeds=[3, 4]")).json() for n in (2, 3))
    assert (len(few), len(more)) == (8, 12)
    assert {run["run_id"] for run in few} < {run["run_id"] for run in more}
    assert len({run["config"]["optimizer"]["lr"] for run in few}) == 4
    pinned = plan("space.py", "--set", "optimizer.lr=0.001", "--set", "loss=uniform").json()
    assert [(run["seed"], run["loss"]) for run in pinned] == [(3, "uniform"), (4, "uniform")]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.py"], ["no file missing.py"]),
        (["star2x6"], ["did you mean 'star2x5'"]),
        (["star2x5", "--arm", "s2x5r-coverge"], ["did you mean 's2x5r-coverage'"]),
        (["star2x5", "--set", "max_epoch=3"], ["did you mean 'max_epochs'"]),
        (["star2x5", "--set", "optimizer.lrr=3"], ["did you mean 'optimizer.lr'"]),
        (["star2x5", "--set", "loss=sett"], ["did you mean 'set'"]),
        (["star2x5", "--set", "uniform_prob=1.5"], ["uniform_prob=1.5", "less than or equal to 1"]),
        (["star2x5", "--set", "batch_size=true"], ["batch_size", "a number"]),
        (["star2x5", "--set", "batch_size"], ["KEY=VALUE"]),
        (["star2x5", "--set", "model.n_head=5"], ["doesn't divide the width"]),
        (["star2x5", "--set", "model.n_positions=64"], ["71 positions"]),
        (["star2x5", "--set", "task.arms=3"], ["32 nodes", "data.node_ids"]),
        (["star2x5", "--set", "workers=4096", "--set", "batch_size=4096"], ["can place"]),
        (["star2x5", "--set", "seed=3"], ["--seeds"]),
        (["chain10", "--set", "task.length=1"], ["too small"]),
        (["star2x5", "--name", "../up"], ["can't name a sweep"]),
        (["star2x5", "--results", "gs://bucket"], ["s3://"]),
        (["star2x5", "--address", "ray://head:10001"], ["ray job submit"]),
        (["star2x5", "--arm", "s2x5r-adaptive", "--set", "staging.threshold=0.9"], ["of 0.5"]),
    ],
    ids=lambda value: " ".join(value),
)
def test_bad_options_are_refused_before_any_work(lyot, arguments, words):
    assert lyot("tune", *arguments).is_refusal(*words)
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("base={", ["space.py, line 4", "SyntaxError"]),
        ("base=1 / 0", ["space.py, line 4", "ZeroDivisionError"]),
        ("base={'task': Star(arm=3)}", ["line 4", "did you mean 'arms'"]),
        ("arms={'a': {'los': 'ce'}}", ["did you mean 'loss'", "arm a"]),
        ("arms={}", ["at least one arm"]),
        ("comparisons=[Comparison(a='default', b='other')]", ["unknown arm 'other'"]),
        ("scheduler='pbt'", ["can't work here", "identity"]),
        ("scheduler=tune.schedulers.HyperBandScheduler()", ["pauses trials"]),
        ("scheduler=tune.schedulers.ASHAScheduler(metric='eval/ac')", ["'eval/acc'"]),
        ("searcher='optuna'", ["must be a ray.tune.search.Searcher"]),
    ],
)
def test_a_broken_space_is_refused(lyot, arguments, words):
    assert lyot("tune", space(arguments)).is_refusal(*words)


def test_an_impossible_gate_is_skipped_with_its_ceiling(plan):
    arms = "arms={'possible': {}, 'impossible': {'staging.threshold': 0.9}}"
    possible, impossible = plan(space(arms)).json()
    assert (possible["action"], impossible["action"]) == ("train", "skip")
    assert "ceiling of 0.5" in impossible["reason"]


def test_what_the_same_command_continues(plan):
    def action(status, epochs, *more):
        folder = folder_at("results", "space")
        row = stored_run(folder, "default", 0, 0.5, status=status, epochs=epochs)
        folder.checkpoints(row.run_id).delete()
        folder.put(folder.checkpoints(row.run_id) / f"epoch-{epochs:04d}.safetensors", b"")
        return plan(space(""), *more).json()[0]["action"]

    assert action("solved", 9, "--set", "max_epochs=99") == "keep (solved)"
    assert action("exhausted", 40) == "keep (exhausted)"
    assert action("exhausted", 40, "--set", "max_epochs=41") == "continue from epoch 40"
    for status in ("pruned", "stalled"):
        assert action(status, 9) == f"keep ({status})"
        assert action(status, 9, "--no-early-stop") == "continue from epoch 9"
    for status in ("running", "interrupted", "failed"):
        assert action(status, 9) == "continue from epoch 9"


@pytest.mark.parametrize("dry", [(), ("--dry-run",)])
def test_a_run_whose_checkpoints_are_gone_isnt_started_over(lyot, dry):
    row = lyot_ray.train(TINY, sweep="space")
    folder_at("results", "space").checkpoints(row.run_id).delete()
    longer = lyot("tune", space(f"base={TINY}"), "--set", "max_epochs=9", *dry)
    assert longer.is_refusal("default seed 0", "checkpoints are gone")
    assert lyot_ray.train(TINY, sweep="space") == row


def test_a_gate_on_what_the_run_isnt_taught(plan):
    def checked(**settings):
        (run, _) = plan(space(f"arms=dict(a={settings}, b={{}})")).json()
        return run["action"], run["reason"] or ""

    gate = {"name": "threshold", "metric": "coverage"}
    for curriculum in ("path", "answer-only"):
        action, reason = checked(curriculum=curriculum, staging=gate)
        assert (action, "ceiling of 0 " in reason) == ("skip", True)
    assert checked(curriculum="path", staging=gate, task="chain") == ("train", "")
    assert "teaches only one member" in checked(loss="set", staging=gate)[1]


def test_a_sweep_keeps_its_profile(lyot, plan):
    stored_run(folder_at("results", "space"), "default", 0, 0.5, profile="card")
    assert plan(space("")).json()[0]["profile"] == "card"
    assert lyot("tune", "space.py", "--profile", "laptop").is_refusal("never mixes", "--name")


def test_a_finished_sweep_prints_its_table_without_ray(lyot, monkeypatch):
    row = lyot_ray.train(TINY, sweep="space")
    monkeypatch.setattr("ray.init", None)
    result = lyot("tune", space(f"base={TINY}"), "--format", "json")
    assert result.json()[0]["test_acc"] == row.test_acc
    assert "Nothing is left to train" in result.err


def test_a_second_driver_is_refused(lyot):
    with claim(folder_at("results", "chain10"), print):
        assert lyot("tune", "chain10").is_refusal("another driver", "--name")


OWN_LOSS = """
SCALE = {scale}
class Mine(Loss):
    name = "mine"
    def __call__(self, log_probs, label, valid):
        return -SCALE * log_probs.amax(-1)  {comment}
"""


def test_a_users_code_is_part_of_the_runs_identity(plan):
    def run_id(scale, comment=""):
        file = space("base={'loss': Mine()}", OWN_LOSS.format(scale=scale, comment=comment))
        return plan(file).json()[0]["run_id"]

    assert run_id(1) == run_id(1, "# a remark") != run_id(2)


def test_numpys_numbers_are_numbers(plan):
    def run_ids(arguments):
        return [run["run_id"] for run in plan(space(arguments, "import numpy as np")).json()]

    plain = "base={'batch_size': tune.grid_search([8, 16]), 'optimizer.betas': (0.5, 0.75)}"
    arrays = "{'batch_size': tune.grid_search(2 ** np.arange(3, 5)), "
    arrays += "'optimizer.betas': np.array([0.5, 0.75], np.float32), 'c_thought': np.int64(1)}"
    expected = run_ids(f"{plain}, seeds=3")
    assert run_ids(f"base={arrays}, seeds=np.arange(3), samples=np.int64(1)") == expected
    assert run_ids(f"{plain}, seeds=np.int64(3)") == expected
    for seeds in ("np.linspace(0, 1, 3)", "'012'", "np.zeros((2, 2), int)", "[]"):
        assert plan(space(f"seeds={seeds}", "import numpy as np")).is_refusal("seeds must be")


@pytest.mark.parametrize(
    ("function", "others", "rate"),
    [
        ("config['batch_size'] * 1e-5", "", 32e-5),
        ("config['batch_size'] * 1e-5", "'batch_size': 8", 8e-5),
        ("config['batch_size'] * 1e-5", "'batch_size': tune.choice([4])", 4e-5),
        ("config.config.batch_size * 1e-5", "'batch_size': tune.grid_search([4])", 4e-5),
        ("config['optimizer.matrix_lr'] / 2", "'optimizer.matrix_lr': tune.choice([0.2])", 0.1),
        ("config['optimizer']['matrix_lr']", "'optimizer.matrix_lr': tune.choice([0.2])", 0.2),
        ("config['model']['n_embd'] ** -1", "'model.n_layer': tune.choice([1])", 1 / 64),
        ("config['task.length'] / 100", "'task': tune.grid_search([Star(length=3)])", 0.03),
        ("{'ce': 0.1, 'set': 0.2}[config['loss']]", "'loss': 'set'", 0.2),
        (
            "config['batch_size'] * 1e-5",
            "'staging': tune.grid_search(['clock']), 'staging.epochs_per_stage': 3",
            32e-5,
        ),
        ("config.get('staging.threshold', 0)", "", 0.45),
    ],
)
def test_sample_from_reads_any_setting(plan, function, others, rate):
    base = f"{{'optimizer.lr': tune.sample_from(lambda config: {function}), {others}}}"
    (run,) = plan(space(f"base={base}")).json()
    assert run["config"]["optimizer"]["lr"] == pytest.approx(rate)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        ("config['batchsize']", ["space.py, line 4", "did you mean 'batch_size'"]),
        ("1 / 0", ["space.py, line 4", "ZeroDivisionError"]),
        ("config['uniform_prob']", ["depends on itself"]),
    ],
)
def test_a_broken_sample_from_is_named(plan, function, words):
    base = f"{{'uniform_prob': tune.sample_from(lambda config: {function})}}"
    assert plan(space(f"base={base}")).is_refusal(*words)


def test_a_dry_run_counts_what_a_searcher_can_propose(lyot, plan):
    def searched(sampler):
        arguments = f"base={{'batch_size': {sampler}}}, searcher=OptunaSearch(), samples=6, seeds=2"
        return space(arguments, "from ray.tune.search.optuna import OptunaSearch")

    result = lyot("tune", searched("tune.choice([8, 16])"), "--dry-run")
    assert "space: 4 run(s)" in result.out
    assert "only 2 point(s)" in result.err
    assert len(plan(searched("tune.qrandint(8, 24, 8)")).json()) == 6
    runs = plan(searched("tune.randint(8, 99)")).json()
    assert [(run["action"], run["run_id"]) for run in runs] == [("search", None)] * 12


def test_a_long_plan_says_how_far_it_is(plan, monkeypatch):
    monkeypatch.setattr("lyot_ray.sweep.planning.plan.MANY_RUNS", 20)
    assert "Planning 20 runs" in plan(space("seeds=20")).err
    assert "Planning" not in plan(space("seeds=19")).err
