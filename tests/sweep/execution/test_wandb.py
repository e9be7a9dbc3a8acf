"""W&B's own client, against a stand-in for its server."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import wandb
from drivers import wait_until, write_space
from helpers import losses, runs_by_arm, tiny
from wandb.sdk.lib import wbauth
from wandb_server import KEY, WandbServer

from lyot_ray.errors import LyotWarning, warnings_to
from lyot_ray.records import EpochRecord, Outcome, Score, Status
from lyot_ray.sweep.execution.wandb_logger import WandbLogger
from lyot_ray.sweep.execution.wandb_settings import wandb_variables
from lyot_ray.sweep.planning.rows import new_row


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
    assert wandb_variables(["offline"])["WANDB_MODE"] == "offline"
    wbauth.write_netrc_auth(host=wandb.Settings().base_url, api_key=KEY)  # as `wandb login` does
    found = wandb_variables(["offline"])
    assert (found["WANDB_MODE"], found["WANDB_API_KEY"]) == ("online", KEY)


@pytest.mark.parametrize("mode", ["offline", "disabled"])
def test_wandbs_own_switch_holds_over_a_key(server, mode):
    os.environ.update(WANDB_API_KEY=KEY, WANDB_BASE_URL=server.url)
    command(mode)
    assert wandb_variables(["offline"])["WANDB_MODE"] == mode
    assert server.requests == 0


@pytest.fixture
def mirror(server, folder):
    """A worker's part: it logs so many epochs, and gives the run's id and the warnings."""
    os.environ.update(WANDB_API_KEY=KEY, WANDB_BASE_URL=server.url)

    def run(epochs, settings=None):
        config, warnings = tiny(settings or {}), []
        row = new_row(config, folder.name, "arm", {})
        history = [EpochRecord(n, 3 * n, 0, {"eval/acc": Score(0.5)}) for n in range(1, epochs + 1)]
        with warnings_to(warnings.append):
            logger = WandbLogger(config, folder, row, enabled=True)
            folder.write_run(replace(row, wandb_run_id=(wandb_id := logger.open())))
            logger.catch_up({}, history)
            logger.close(Outcome(Status.INTERRUPTED, "asked"))
        return wandb_id, warnings

    return run


def offline_ids():
    return [run.name.split("-", 3)[3] for run in Path("results/sweep/wandb").glob("offline-*")]


@pytest.mark.parametrize("refusal", [410, pytest.param(409, marks=pytest.mark.slow)])
def test_a_run_resumes_online_and_a_deleted_one_is_mirrored_anew(server, mirror, refusal):
    server.refusal = refusal  # the client retries a 409 until its time is up
    os.environ.update(wandb_variables(["auto"]))
    first, warnings = mirror(2)
    assert mirror(3) == (first, []) == (first, warnings)
    assert [each["epoch"] for each in server.runs[first]] == [1, 2, 3]
    server.delete(first)
    second, (warning,) = mirror(4)
    assert first != second
    assert first in warning
    assert mirror(5) == (second, [])
    assert [each["epoch"] for each in server.runs[second]] == [1, 2, 3, 4, 5]


def test_with_a_login_and_no_route_the_sweep_goes_offline_at_once(server, mirror):
    server.shutdown()
    server.server_close()
    with pytest.warns(LyotWarning, match="wandb sync.*doesn't answer"):
        os.environ.update(wandb_variables(["auto"]))
    wandb_id, warnings = mirror(2)
    assert (offline_ids(), warnings) == ([wandb_id], [])


def test_a_node_with_no_route_keeps_its_run_offline_under_the_same_id(server, mirror, monkeypatch):
    os.environ.update(wandb_variables(["auto"]))
    first, _ = mirror(2)
    server.shutdown()
    server.server_close()
    monkeypatch.setattr("lyot_ray.sweep.execution.wandb_logger.CONNECT_SECONDS", 2)
    second, (warning,) = mirror(3)
    assert offline_ids() == [first] == [second]
    assert "wandb sync" in warning


def test_the_project_of_wandb_init_holds_unless_the_run_names_one(server, mirror):
    Path("wandb").mkdir()
    Path("wandb/settings").write_text("[default]\nproject = chosen\n")
    os.environ.update(wandb_variables(["auto"]))
    chosen, named = mirror(1)[0], mirror(1, {"seed": 1, "logging.wandb_project": "named"})[0]
    assert (server.projects[chosen], server.projects[named]) == ("chosen", "named")


@pytest.mark.slow
def test_a_sweep_uploads_after_a_login_and_not_after_wandb_offline(server, tune, tmp_path):
    write_space(tmp_path, "base=TINY")
    command("login", "--host", server.url, KEY)
    local = {"WANDB__STATS_COREWEAVE_METADATA_BASE_URL": server.url}
    assert tune("--profile", "laptop", **local).finish().code == 0
    row = runs_by_arm(store := Path("results/space")).loc["default"]
    logged = [each["train/loss"] for each in server.runs[row.wandb_run_id] if "eval/acc" in each]
    assert logged == losses(store, row.run_id)

    write_space(tmp_path, "base={**TINY, 'staging': Pausing(after=3)}")
    driver = tune("--profile=laptop", "--name=held", "--set=logging.checkpoint_every=2", **local)
    driver.held_worker()
    (rows,) = (rows for name, rows in server.runs.items() if name != row.wandb_run_id)
    wait_until(lambda: any(each["epoch"] == 2 for each in rows))
    assert rows[-1]["epoch"] == 2  # the third has no checkpoint, so it may yet be trained again
    driver.release()
    assert (driver.finish().code, rows[-1]["epoch"]) == (0, 4)

    command("offline")
    before = server.requests
    assert tune("--profile", "laptop", "--name", "quiet", WANDB_API_KEY=KEY).finish().code == 0
    assert server.requests == before
    assert len(list(Path("results/quiet").glob("wandb/offline-run-*"))) == 1


@pytest.mark.parametrize("mode", ["online", "offline"])
def test_an_exit_within_wandb_is_forgiven(folder, monkeypatch, mode):
    monkeypatch.setenv("WANDB_MODE", mode)
    monkeypatch.setattr(wandb, "teardown", lambda: sys.exit(1))
    logger = WandbLogger(tiny(), folder, new_row(tiny(), "sweep", "arm", {}), enabled=True)
    with pytest.warns(LyotWarning, match="training goes on"):
        assert logger.open() is None
