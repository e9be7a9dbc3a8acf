"""A deadline through real Ray, and what a run does when its time is up."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from drivers import wait_until, write_space
from helpers import TINY, assert_same_tensors, folder_at, losses, runs_by_arm, tiny, train_on_laptop
from tripwires import Pausing

import lyot_ray
from lyot_ray.limits import usable_cores
from lyot_ray.records import Outcome, Status
from lyot_ray.store.reading import read_runs
from lyot_ray.sweep.planning.rows import new_row
from lyot_ray.training.run import Observer, execute

STORE = Path("results/space")
STALLING = {"stall": {"epochs": 3, "gain": 1}, "max_epochs": 20}


def assert_as_if_alone(row, settings):
    alone = train_on_laptop({**TINY, **settings}, results="alone")
    assert (row.run_id, row.epochs, row.test_acc) == (alone.run_id, alone.epochs, alone.test_acc)
    assert losses(STORE, row.run_id) == losses(Path("alone/python"), row.run_id)
    assert_same_tensors(row.checkpoint, alone.checkpoint)


class TimeIsUp(Observer):
    def __init__(self, polls):
        self.polls = polls

    def stop_request(self):
        """It is asked after each of an epoch's three steps, and once more as the epoch ends."""
        self.polls -= 1
        return Outcome(Status.PAUSED, "time", at_once=True) if self.polls < 0 else None


@pytest.mark.parametrize(
    ("polls", "every", "status", "epochs"),
    [(1, 1, "interrupted", 0), (13, 1, "paused", 3), (13, 2, "paused", 2)],
)
def test_within_an_epoch_it_goes_back_to_a_checkpoint_for_its_score(polls, every, status, epochs):
    settings = {
        "warmup": None,
        "staging": "none",
        "max_epochs": 6,
        "logging.checkpoint_every": every,
    }
    config, folder = tiny(settings), folder_at("results", "space")
    execute(config, folder, new_row(config, "space", "arm", {}), TimeIsUp(polls))
    (row,) = read_runs(folder)
    assert (row.status, row.epochs) == (status, epochs)
    if epochs:
        assert_as_if_alone(row, {**settings, "max_epochs": epochs})
    assert_as_if_alone(train_on_laptop({**TINY, **settings}, sweep="space"), settings)


NOTEBOOK = """
import json, sys, lyot_ray
from space import space
table = lyot_ray.run_sweep(space, profile="laptop", **json.loads(sys.argv[2]))
print(table.set_index("arm")[["solved", "endings"]].to_json(orient="index"))
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_killed_first", [False, True])
def test_run_sweep_with_time_to_spare_leaves_a_stalled_run(tune, tmp_path, is_killed_first):
    held, flat = "{'staging': Pausing()}", {**STALLING, "loss": "set"}
    write_space(tmp_path, f"name='space', base=TINY, arms={{'held': {held}, 'flat': {flat}}}")

    def run_sweep(**options):
        return tune(json.dumps(options), command=[sys.executable, "-c", NOTEBOOK])

    if is_killed_first:
        driver = run_sweep(arms="held")
        driver.held_worker()
        driver.kill_all()
        driver.finish()
        assert lyot_ray.list_runs().status.tolist() == ["interrupted"]

    driver = run_sweep(time="1h")
    driver.release()
    result = driver.finish()
    endings = {arm: row["endings"] for arm, row in result.json().items()}
    assert endings == {"held": {"exhausted": 1}, "flat": {"stalled": 1}}
    stalled = train_on_laptop({**TINY, **flat}, results="stalling")
    assert f"flat seed 0: stalled at step {stalled.steps} ({stalled.reason})" in result.err
    rows = runs_by_arm(STORE)
    assert_as_if_alone(rows.loc["held"], {"staging": Pausing()})
    assert_as_if_alone(rows.loc["flat"], flat)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_turns_change_no_result(tune, tmp_path, workers):
    arms = "{str(n): {'staging.epochs_per_stage': n} for n in (3, 500)} | {'set': {'loss': 'set'}}"
    base = {"stall": None, "max_epochs": 100_000, "model.dropout": 0.1, "workers": workers}
    write_space(tmp_path, f"base={{**TINY, **{base}}}, arms={arms}, profiles=['laptop']")
    result = tune("--time", "80s").finish()
    assert result.code == 0, result.err
    assert "its turn was over" in result.err
    rows = runs_by_arm(STORE)
    assert set(rows.status) == {"paused"}
    for arm, row in rows.iterrows():
        budget = f"max_epochs={row.epochs}"
        assert tune("--arm", arm, "--set", budget, "--name", f"only {arm}").finish().code == 0
        alone = runs_by_arm(STORE.with_name(f"only {arm}")).loc[arm]
        assert_same_tensors(row.checkpoint, alone.checkpoint)


@pytest.mark.slow
@pytest.mark.parametrize("reach", ["its group", "every process"])
def test_sigterm_to_the_whole_job_is_an_orderly_stop(tune, tmp_path, reach):
    base = "{**TINY, 'staging': Pausing(), 'max_epochs': 1000, 'stall': None}"
    write_space(tmp_path, f"base={base}, seeds=6, profiles=['laptop']")
    driver = tune("--set", f"hardware.threads={usable_cores()}")
    driver.held_worker()
    driver.process.terminate()  # `timeout` signals its child, and then the group
    if reach == "its group":
        os.killpg(driver.process.pid, signal.SIGTERM)
    else:
        driver.signal_all(signal.SIGTERM)
    wait_until(lambda: "Stopping" in driver.err.read_text())
    driver.release()
    result = driver.finish()
    assert (result.code, "Traceback" in result.err) == (130, False)
    assert "seeds 1 to 5 (not started)" in " ".join(result.out.split())
    assert runs_by_arm(STORE).reason.tolist() == ["stopped by SIGTERM"]
    assert lyot_ray.list_runs().status.tolist() == ["interrupted", *["queued"] * 5]
