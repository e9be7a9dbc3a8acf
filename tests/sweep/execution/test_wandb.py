"""W&B's own client, against a stand-in for its server."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import wandb
from drivers import write_space
from helpers import losses, runs_by_arm, tiny
from wandb.sdk.lib import wbauth
from wandb_server import KEY, WandbServer

from lyot_ray.records import EpochRecord, Outcome, Score, Status
from lyot_ray.sweep.execution.wandb_logger import WandbLogger
from lyot_ray.sweep.execution.wandb_settings import users_wandb_settings
from lyot_ray.sweep.rows import new_row


def forget_settings():
    wandb.teardown()
    wbauth.unauthenticate_session(update_settings=False)


@pytest.fixture
def server():
    with WandbServer() as server:
        os.environ.update(WANDB_ERROR_REPORTING="false")
        os.environ["WANDB__STATS_COREWEAVE_METADATA_BASE_URL"] = server.url
        forget_settings()
        yield server
        forget_settings()
        server.shutdown()


def command(*words):
    subprocess.run([sys.executable, "-m", "wandb", *words], check=True, capture_output=True)


def test_a_login_at_the_default_host_is_found(server):
    assert users_wandb_settings().variables["WANDB_MODE"] == "offline"
    wbauth.write_netrc_auth(host=wandb.Settings().base_url, api_key=KEY)  # as `wandb login` does
    found = users_wandb_settings().variables
    assert (found["WANDB_MODE"], found["WANDB_API_KEY"]) == ("online", KEY)


@pytest.mark.parametrize("mode", ["offline", "disabled"])
def test_wandbs_own_switch_holds_over_a_key(server, mode):
    os.environ.update(WANDB_API_KEY=KEY, WANDB_BASE_URL=server.url)
    command(mode)
    assert users_wandb_settings().variables["WANDB_MODE"] == mode
    assert server.requests == 0


@pytest.mark.parametrize("refusal", [410, pytest.param(409, marks=pytest.mark.slow)])
def test_a_run_resumes_online_and_a_deleted_one_is_mirrored_anew(server, folder, refusal):
    server.refusal = refusal  # the client retries a 409 until its time is up
    os.environ.update(WANDB_API_KEY=KEY, WANDB_BASE_URL=server.url)
    os.environ.update(users_wandb_settings().variables)
    config = tiny()
    row = new_row(config, folder.name, "arm", {})

    def mirror(epochs):
        logger = WandbLogger(config, folder, row, enabled=True)
        folder.write_run(replace(row, wandb_run_id=(wandb_id := logger.open())))
        history = [EpochRecord(n, 3 * n, 0, {"eval/acc": Score(0.5)}) for n in range(1, epochs + 1)]
        logger.catch_up({}, history)
        logger.close(Outcome(Status.INTERRUPTED, "asked"))
        assert [each["epoch"] for each in server.runs[wandb_id]] == list(range(1, epochs + 1))
        return wandb_id, logger.warnings

    first, warnings = mirror(2)
    assert mirror(3) == (first, []) == (first, warnings)
    server.delete(first)
    second, (warning,) = mirror(4)
    assert first != second
    assert first in warning
    assert mirror(5) == (second, [])


@pytest.mark.slow
def test_a_sweep_uploads_after_a_login_and_not_after_wandb_offline(server, tune, tmp_path):
    write_space(tmp_path, "base=TINY")
    command("login", "--host", server.url, KEY)
    local = {"WANDB__STATS_COREWEAVE_METADATA_BASE_URL": server.url}
    assert tune("--profile", "laptop", **local).finish().code == 0
    row = runs_by_arm(store := Path("results/space")).loc["default"]
    logged = [each["train/loss"] for each in server.runs[row.wandb_run_id] if "eval/acc" in each]
    assert logged == losses(store, row.run_id)

    command("offline")
    before = server.requests
    assert tune("--profile", "laptop", "--name", "quiet", WANDB_API_KEY=KEY).finish().code == 0
    assert server.requests == before
    assert len(list(Path("results/quiet").glob("wandb/offline-run-*"))) == 1
