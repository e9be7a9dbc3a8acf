"""One sweep through real Ray, from search space to table, with arms that end in every way."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from drivers import Driver, write_space
from helpers import (
    ROOT,
    TINY,
    assert_same_tensors,
    example_of,
    losses,
    read_table,
    runs_by_arm,
    train_on_laptop,
)
from tripwires import Gated, Scripted
from wandb.proto.wandb_internal_pb2 import Record

from lyot_ray.limits import usable_cores

EXAMPLES = {
    "Focal": "extending",
    "Narrowing": "curricula",
    "Plateau": "extending",
    "Broom": "graphs",
}
ARMS = """{
    "plain": {},
    "follower": {"staging": Scripted(stages="0112")},
    "ideas": dict(loss=Focal(), curriculum=Narrowing(), staging=Plateau(), task=Broom()),
    "pruned": {"loss": "set", "max_epochs": 500, "stall": None},
    "nan": {"loss": NotANumber()},
    "raises": {"staging": Raising(after=2)},  # later than the check before Ray starts
    "impossible": {"staging": Threshold(metric="acc", threshold=0.9)},
    "ddp": {"loss": "uniform", "thought": Gated(), "workers": 2, "warmup.batch_size": 6,
            "metrics": [Norm()]},
    "halved": {"loss": (scaled(0.5), scaled(3))[0]},
}"""
WATCHED = [ROOT / ".ci/offline", sys.executable, ROOT / "tests/support/watch_network.py"]


def has_namespaces():
    return subprocess.run([ROOT / ".ci/offline", "true"], capture_output=True).returncode == 0


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    home = tmp_path_factory.mktemp("sweep")
    for name, page in EXAMPLES.items():
        (home / f"{name.lower()}.py").write_text(example_of(f"docs/{page}.md", name))
    imports = "\n".join(f"from {name.lower()} import {name}" for name in EXAMPLES)
    write_space(home, f"base=TINY, arms={ARMS}, scheduler=PrunesLongRuns()", imports)
    driver = Driver(home, "--profile", "laptop", launcher=WATCHED if has_namespaces() else ())
    try:
        result, store = driver.finish(), home / "results" / "space"
    finally:
        driver.kill_all()
    assert (store / "runs").exists(), result.err
    return SimpleNamespace(home=home, result=result, store=store, runs=runs_by_arm(store))


def test_each_arm_ends_in_its_own_way_and_spares_the_others(sweep):
    assert sweep.runs.status.to_dict() == {
        **dict.fromkeys(["plain", "follower", "ideas", "ddp", "halved"], "exhausted"),
        **dict.fromkeys(["nan", "raises"], "failed"),
        "pruned": "pruned",
        "impossible": "skipped",
    }, sweep.result.err
    reasons = sweep.runs.reason
    assert "nan in epoch 1" in reasons["nan"]
    assert "a bug in one arm" in reasons["raises"]
    assert "ceiling of 0.5" in reasons["impossible"]
    assert "KeyError" in (sweep.store / f"errors/{sweep.runs.run_id['raises']}.txt").read_text()
    assert sweep.result.code == 1


def test_results_go_to_stdout_and_ray_stays_quiet(sweep):
    out, err = sweep.result.out, sweep.result.err
    assert out.startswith("Test accuracy: space, laptop profile")
    assert all(arm in out for arm in sweep.runs.index)
    assert max(map(len, out.splitlines())) <= 80
    assert "plain seed 0: epoch 1/4, stage 0/2" in err
    assert not any(noise in err for noise in ("pid=", "INFO", "WARNING", "Traceback", "\x1b"))


def test_ray_trains_exactly_what_the_plain_loop_does(sweep):
    ours, alone = sweep.runs.loc["plain"], train_on_laptop(TINY)
    assert (ours.run_id, ours.test_acc) == (alone.run_id, alone.test_acc)
    assert ours.code_version == alone.code_version
    assert_same_tensors(ours.checkpoint, alone.checkpoint)


def test_a_sibling_starts_where_it_parts(sweep):
    ours = sweep.runs.loc["follower"]
    alone = train_on_laptop({**TINY, "staging": Scripted(stages="0112")})
    assert (ours.steps, ours.trained_steps, alone.trained_steps) == (12, 6, 12)
    assert losses(sweep.store, ours.run_id) == losses(Path("results/python"), alone.run_id)
    assert_same_tensors(ours.checkpoint, alone.checkpoint)
    assert "Shared epochs saved 12 of" in sweep.result.err  # `raises` took its two epochs too


def test_two_workers_match_one_to_rounding(sweep):
    own_warmup = {"warmup.batch_size": 6}  # so that both ranks run it
    method = {"loss": "uniform", "thought": Gated()}
    ddp, alone = sweep.runs.loc["ddp"], train_on_laptop({**TINY, **own_warmup, **method})
    assert "workers 2" in ddp.hardware
    expected = losses(Path("results/python"), alone.run_id)
    assert losses(sweep.store, ddp.run_id) == pytest.approx(expected, rel=1e-5)
    assert_same_tensors(ddp.checkpoint, alone.checkpoint, rtol=0, atol=1e-4)


def test_a_users_classes_run_on_the_workers(sweep):
    row = sweep.runs.loc["ideas"]
    assert (row.loss, row.curriculum, row.staging) == ("focal", "narrowing", "plateau")
    assert json.loads(row.config)["task"]["name"] == "broom"
    assert row.space_file == str(sweep.home / "space.py")


def test_a_worker_trains_the_class_that_was_given_and_not_its_namesake(sweep):
    halved, plain = (losses(sweep.store, sweep.runs.run_id[arm])[0] for arm in ("halved", "plain"))
    assert halved == pytest.approx(plain / 2, rel=0.01)


def test_a_pruned_run_keeps_all_that_it_made(sweep):
    row = sweep.runs.loc["pruned"]
    assert 1 <= row.epochs == len(losses(sweep.store, row.run_id)) < 500
    assert (read_table(sweep.store, "predictions").run_id == row.run_id).sum() == row.test_n == 50
    assert Path(row.checkpoint).name == f"epoch-{row.epochs:04d}.safetensors"
    assert "PrunesLongRuns" in row.reason


def test_the_store_holds_no_orphans(sweep):
    kept = {file.name for file in sweep.store.iterdir()}
    assert kept == {
        "runs",
        "metrics",
        "predictions",
        "checkpoints",
        "wandb",
        "errors",
        ".lock",
        "shared",
    }
    assert all(len(list(run.iterdir())) <= 3 for run in (sweep.store / "checkpoints").iterdir())


def wandb_records(file):
    """W&B's log is LevelDB's: 32 KiB blocks of fragments, each after a header of 7 bytes."""
    content, at, pending = file.read_bytes(), 7, b""
    while at < len(content):
        if (room := -at % 32768) < 7:
            at += room
        length, kind = int.from_bytes(content[at + 4 : at + 6], "little"), content[at + 6]
        pending, at = pending + content[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # whole, or the last fragment
            yield Record.FromString(pending)
            pending = b""


def wandb_values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.mark.parametrize("arm", ["plain", "follower", "pruned", "ddp"])
def test_wandb_has_one_whole_offline_run(sweep, arm):
    row = sweep.runs.loc[arm]
    (file,) = sweep.store.glob(f"wandb/offline-run-*/run-{row.run_id}*.wandb")
    records = list(wandb_records(file))
    run = next(record.run for record in records if record.HasField("run"))
    assert (run.run_id, run.run_group) == (row.wandb_run_id, "space")
    assert wandb_values(run.config.update)["loss"]["name"] == row.loss
    history = [wandb_values(record.history.item) for record in records]
    logged = [each["train/loss"] for each in history if "eval/acc" in each]
    assert logged == losses(sweep.store, row.run_id)
    summary = wandb_values(item for record in records for item in record.summary.update)
    assert (summary["status"], summary["test/acc"]) == (row.status, row.test_acc)
    assert any(record.HasField("exit") for record in records)


def test_a_users_metric_reaches_the_store_and_wandb(sweep):
    (file,) = sweep.store.glob(f"wandb/offline-run-*/run-{sweep.runs.run_id['ddp']}*.wandb")
    history = (wandb_values(record.history.item) for record in wandb_records(file))
    stored = read_table(sweep.store, "metrics").query("metric == 'custom/norm'").value.tolist()
    assert [each["custom/norm"] for each in history if "custom/norm" in each] == stored
    assert len(set(stored)) == 4


@pytest.mark.slow
def test_forks_go_on_from_their_parent_and_share_their_own_epochs(tune, tmp_path):
    parent = train_on_laptop({**TINY, "logging.keep_every": 1, "max_epochs": 6}, arm="parent")
    arms = '{"same": {}, "back": {"staging": Scripted(stages="012212")}, "set": {"loss": "set"}}'
    write_space(tmp_path, f"base=dict(TINY, fork='python/parent/0@2', max_epochs=6), arms={arms}")
    result = tune("--profile", "laptop").finish()
    runs = runs_by_arm(tmp_path / "results/space")
    assert runs.trained_steps.to_dict() == {"same": 12, "back": 6, "set": 12}, result.err
    assert_same_tensors(runs.checkpoint["same"], parent.checkpoint)
    assert "Forked from another run" in result.out


@pytest.mark.slow
@pytest.mark.parametrize("model", [{"architecture": "llama"}, {"looped": True}], ids=str)
def test_another_backbone_shares_epochs_and_trains_on_two_workers(tune, tmp_path, model):
    base, staging = {**TINY, "model": model}, {"staging": Scripted(stages="0112")}
    arms = '{"plain": {}, "follower": {"staging": Scripted(stages="0112")}}'
    write_space(tmp_path, f"base=dict({base}, workers=2), arms={arms}")
    result = tune("--profile", "laptop").finish()
    ours = runs_by_arm(tmp_path / "results/space").loc["follower"]
    assert ours.trained_steps == 6, result.err
    alone = train_on_laptop({**base, **staging})
    assert ours.flops == alone.flops
    assert_same_tensors(ours.checkpoint, alone.checkpoint, rtol=0, atol=1e-4)


def test_a_local_run_stays_local(sweep):
    if not has_namespaces():
        pytest.skip("needs Linux's namespaces")
    seen = json.loads((sweep.home / "network.json").read_text())
    assert seen["requests"] == []
    assert "127.0.0.1" in seen["listeners"]
    assert set(seen["listeners"]) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert not (sweep.home / "ray_bootstrap_config.yaml").exists()


@pytest.mark.slow
def test_the_card_profile_takes_real_steps_even_if_wandb_fails(tune, tmp_path):
    few = {"batch_size": 2, "steps_per_epoch": 2, "max_epochs": 1, "hardware.device": "cpu"}
    write_space(tmp_path, f"base=dict({few}, data=dict(validation_graphs=10, test_graphs=10))")
    broken_wandb = {"WANDB_API_KEY": "0" * 40, "WANDB_BASE_URL": "not a URL"}
    result = tune("--profile", "card", **broken_wandb).finish()
    (row,) = runs_by_arm(tmp_path / "results/space").itertuples()
    assert (result.code, row.status, row.parameters, row.steps) == (0, "exhausted", 14_994_432, 2)
    assert "card profile" in result.out
    assert row.hardware.endswith(f"threads {usable_cores()}")
    assert "warning: W&B" in result.err


@pytest.mark.slow
def test_a_compile_that_fails_on_a_worker_is_reported(tune, tmp_path):
    write_space(tmp_path, "base={**TINY, 'hardware.compile': True}")
    result = tune(
        "--profile", "laptop", CXX="/no/compiler", TORCHINDUCTOR_CACHE_DIR="cache"
    ).finish()
    assert (result.code, result.err.count("warning: compiling failed")) == (0, 1), result.err
