"""Sweeps that grow, and Tune's own schedulers and searchers, through real Ray."""

import json
from pathlib import Path

import pytest
from drivers import write_space
from helpers import read_table

pytestmark = pytest.mark.slow

QUIET = ("--profile", "laptop", "--set", "logging.wandb=off")
STORE = Path("results/space")


def runs():
    return read_table(STORE, "runs").set_index("run_id")


def test_asha_stops_a_run_and_the_sweep_then_grows(tune, tmp_path):
    # Whom ASHA ranks out depends on who arrives first, but its own limit always stops a run.
    arms = "{'short': {}, 'long': {'loss': 'set', 'max_epochs': 40, 'stall': None}}"
    asha = "tune.schedulers.ASHAScheduler(max_t=10, grace_period=8)"
    write_space(tmp_path, f"base=TINY, arms={arms}, scheduler={asha}", "from ray import tune")
    assert tune(*QUIET).finish().code == 0
    first = runs()
    assert set(first.status) == {"exhausted", "pruned"}
    assert not (STORE / "wandb").exists()

    assert tune(*QUIET, "--no-early-stop", "--seeds", 2).finish().code == 0
    assert sorted(runs().epochs) == [4, 4, 40, 40]
    finished = first.index[first.status == "exhausted"]
    assert runs().heartbeat[finished].equals(first.heartbeat[finished])


def test_optuna_proposes_points_and_more_samples_add_to_them(tune, tmp_path):
    imports = "from ray import tune\nfrom ray.tune.search.optuna import OptunaSearch"
    limited = "tune.search.ConcurrencyLimiter(OptunaSearch(seed=0), 1)"
    base = "{**TINY, 'optimizer.lr': tune.loguniform(1e-4, 1e-2)}"
    for samples in (2, 3):
        searcher = f"searcher={limited}, samples={samples}, scheduler='median_stopping_rule'"
        write_space(tmp_path, f"base={base}, {searcher}", imports)
        result = tune(*QUIET).finish()
        assert result.code == 0, result.err
        rates = {json.loads(config)["optimizer"]["lr"] for config in runs().config}
        assert len(rates) == len(runs()) == samples


def test_a_searcher_stops_when_its_samplers_have_no_new_point(tune, tmp_path):
    imports = "from ray import tune\nfrom ray.tune.search.optuna import OptunaSearch"
    base = "{**TINY, 'optimizer.lr': tune.choice([1e-4, 1e-2])}"
    write_space(tmp_path, f"base={base}, searcher=OptunaSearch(seed=0), samples=6", imports)
    result = tune(*QUIET).finish()
    assert (result.code, len(runs())) == (0, 2)
    assert "Training 2 run(s)" in result.err
