"""Faults in a real sweep. After each, the run ends bit for bit as if there had been none."""

import os
import signal
from pathlib import Path

import pytest
from drivers import wait_until, write_space
from helpers import TINY, assert_same_tensors, losses, runs_by_arm, train_on_laptop
from tripwires import Pausing

import lyot_ray

SETTINGS = {"max_epochs": 30, "stall": None, "model.dropout": 0.1}
STORE = Path("results/space")


@pytest.fixture
def start(tune, tmp_path):
    write_space(tmp_path, f"base={{**TINY, **{SETTINGS}, 'staging': Pausing()}}")
    return lambda *arguments: tune("--profile", "laptop", *arguments)


def status():
    (row,) = lyot_ray.load(sweep="space").itertuples()
    assert runs_by_arm(STORE).run_id.tolist() == [row.run_id]
    return row.status


def assert_ends_unharmed(driver):
    result = driver.finish()
    assert result.code == 0, result.err
    row = runs_by_arm(STORE).loc["default"]
    unharmed = train_on_laptop({**TINY, **SETTINGS, "staging": Pausing()}, results="reference")
    assert (row.run_id, row.status) == (unharmed.run_id, "exhausted")
    assert losses(STORE, row.run_id) == losses(Path("reference/python"), row.run_id)
    assert_same_tensors(row.checkpoint, unharmed.checkpoint)
    assert len(list(Path(row.checkpoint).parent.iterdir())) <= 3
    assert len(list(STORE.glob("wandb/offline-run-*"))) == 1
    assert not (STORE / ".tmp").exists()
    return result


def interrupt(driver, number):
    driver.held_worker()
    os.killpg(driver.process.pid, number) if number == signal.SIGINT else driver.process.terminate()
    wait_until(lambda: "Stopping" in driver.err.read_text())
    driver.release()
    assert driver.finish().code == 130
    assert runs_by_arm(STORE).status.tolist() == ["interrupted"]


@pytest.mark.slow
def test_a_killed_worker_is_replaced(start, lyot):
    driver = start()
    worker = driver.held_worker()
    assert status() == "running"
    assert lyot("tune", "chain10", "--name", "space").is_refusal("another driver")
    assert lyot("rm", "space/default/0", "--yes").is_refusal("is running")
    worker.kill()
    driver.release()
    assert_ends_unharmed(driver)


@pytest.mark.slow
def test_ctrl_c_and_then_a_truncated_checkpoint(start):
    interrupt(start("--set=logging.checkpoint_every=1"), signal.SIGINT)
    newest = Path(runs_by_arm(STORE).checkpoint["default"])
    newest.write_bytes(newest.read_bytes()[:5000])
    assert "truncated" in assert_ends_unharmed(start()).err


@pytest.mark.slow
def test_sigterm(start):
    interrupt(start(), signal.SIGTERM)
    assert_ends_unharmed(start())


@pytest.mark.slow
def test_a_killed_driver_leaves_neither_processes_nor_its_lock(start):
    driver = start()
    driver.held_worker()
    driver.process.kill()
    driver.finish()
    assert status() == "interrupted"
    driver.release()
    assert_ends_unharmed(start())


@pytest.mark.slow
def test_one_killed_worker_of_two(start):
    driver = start("--set", "workers=2")
    driver.held_worker().kill()
    driver.release()
    assert driver.finish().code == 0
    row = runs_by_arm(STORE).loc["default"]
    assert (row.status, len(losses(STORE, row.run_id))) == ("exhausted", 30)


@pytest.mark.slow
@pytest.mark.parametrize(("victim", "workers"), [("worker", 1), ("driver", 1), ("worker", 2)])
def test_a_kill_while_siblings_follow(tune, tmp_path, victim, workers):
    arms = "{'leader': {'staging': Pausing()}} | {s: {'staging': Scripted(stages=s)} for s in S}"
    write_space(tmp_path, f"base=TINY, arms={arms}", "S = ['0012', '0011', '0121']")
    options = "--profile", "laptop", "--set", f"workers={workers}", "--set", "logging.wandb=off"
    driver = tune(*options)
    worker = driver.held_worker()
    waiting = lyot_ray.list_runs().set_index("arm").status
    assert (waiting["leader"], waiting["0121"]) == ("running", "queued")
    (worker if victim == "worker" else driver.process).kill()
    driver.release()
    if victim == "driver":
        driver.finish()
        driver = tune(*options)
    assert driver.finish().code == 0
    assert tune(*options, "--no-share", "--name", "unshared").finish().code == 0
    shared, unshared = runs_by_arm(STORE), runs_by_arm(STORE.with_name("unshared"))
    assert (shared.trained_steps.sum(), unshared.trained_steps.sum()) == (9 * 3, 16 * 3)
    for arm, row in shared.iterrows():
        assert losses(STORE, row.run_id) == losses(STORE.with_name("unshared"), row.run_id)
        assert_same_tensors(row.checkpoint, unshared.checkpoint[arm])


@pytest.mark.slow
def test_a_full_disk(small_disk, start):
    driver, filler = start(), Path("results/filler")
    driver.held_worker()
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(8 << 20))
    driver.release()
    result = driver.finish()
    assert (result.code, status()) == (1, "failed")
    assert "No space left" in " ".join(result.out.split())
    filler.unlink()
    assert_ends_unharmed(start())
