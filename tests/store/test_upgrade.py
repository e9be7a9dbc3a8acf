"""A stored config reads in today's form, and is the same run only if it computed the same."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import ROOT, SHIPPED_SWEEPS, folder_at, read_table
from released import record
from released.format2.space import BASE

import lyot_ray
from lyot_ray.config.resolve import recorded_config
from lyot_ray.store.reading import read_runs
from lyot_ray.store.upgrade import upgraded_config

NEEDS_A_DOWNLOAD = "word-problems", "word-problems-3000"
STORES = [
    *(folder_at(ROOT / "results", name) for name in SHIPPED_SWEEPS if name not in NEEDS_A_DOWNLOAD),
    folder_at(record.HERE / "store", "tiny"),
    folder_at(record.HERE / "format2/store", "shared"),
]


@pytest.mark.parametrize("folder", STORES, ids=lambda folder: folder.name)
def test_an_upgraded_config_leaves_nothing_to_todays_defaults(folder):
    for row in read_runs(folder):
        config = json.loads(row.config)
        assert json.loads(recorded_config(config).as_json()) == config == upgraded_config(config)
        assert row.curriculum == config["curriculum"]["name"]


def copied(store, sweep, **changes):
    """A released row, as if it had been trained with those changes."""
    shutil.copytree(record.HERE / store, "results")
    raw = read_table(Path("results", sweep), "runs").sort_values("arm").iloc[0]
    (row,) = read_runs(folder := folder_at("results", sweep), raw.run_id)
    folder.write_run(replace(row, config=json.dumps(json.loads(raw.config) | changes)))
    return row


@pytest.mark.parametrize(
    ("changes", "is_the_same"),
    [
        ({"backprop_passes": 2}, False),
        ({"backprop_passes": 3}, True),
        ({"backprop_passes": 2, "uniform_prob": 0.0}, True),
    ],
)
def test_a_run_that_dropped_readouts_stays_apart(changes, is_the_same, lyot):
    stored = copied("store", "tiny", **changes)
    for _ in range(2):  # the first also rewrites the row
        row = lyot_ray.train({**record.STORED, **changes, "max_epochs": 2}, sweep="tiny")
        assert (row.run_id == stored.run_id) == is_the_same
    labels = sorted(each["label"] for each in lyot("compare", "--format=json").json())
    assert labels == ["default", "default computed_with=dropped readouts"][: 2 - is_the_same]


@pytest.mark.parametrize(("mixing", "is_the_same"), [("sampled", False), ("expected", True)])
def test_a_run_that_had_blank_states_cant_be_vouched_for(mixing, is_the_same):
    class Reading(lyot_ray.Loss):
        name = "reading"

        def __call__(self, log_probs, label, valid, hidden):
            return hidden.square().mean(-1)

    changes = {"backprop_passes": 2, "stage_mixing": mixing}
    loss = {"name": "reading", "source": "0123456789ab"}
    stored = copied("format2/store", "shared", loss=loss, **changes)
    settings, where = {**BASE, **changes, "loss": Reading()}, {"sweep": "shared", "arm": "fast"}
    if is_the_same:
        row = lyot_ray.train(settings, profile="scratch", vouch=stored, **where)
    else:
        with pytest.raises(lyot_ray.InputError, match="vouch for"):
            lyot_ray.train(settings, profile="scratch", vouch=stored, **where)
        row = lyot_ray.train(settings, profile="scratch", **where)
    assert (row.run_id == stored.run_id) == is_the_same


def test_the_seeds_of_two_releases_merge_into_one_row(lyot):
    def train(seed, sweep):
        settings = {**record.STORED, "max_epochs": 2, "seed": seed}
        return lyot_ray.train(settings, profile="laptop", sweep=sweep)

    old, new = copied("store", "tiny"), train(1, "new")
    again = train(0, "again")
    assert len({old.run_id, again.run_id}) == 2
    (pooled,) = lyot("compare", "--arm=default", "--by=loss", "--format=json").json()
    assert pooled["endings"] == {"exhausted": 2}
    shutil.copytree("results/new", "results/tiny", dirs_exist_ok=True)
    assert lyot_ray.compare("tiny").seeds.tolist() == [2]
    assert [train(seed, "tiny").run_id for seed in (0, 1)] == [old.run_id, new.run_id]
    train(2, "tiny")
    assert read_table(Path("results/tiny"), "runs").config_id.value_counts().tolist() == [3]


@pytest.mark.parametrize(
    ("changes", "retired"),
    [
        ({"task": {"name": "tree", "nodes": 10}}, "uniform_range"),
        ({"staging": {"name": "threshold", "patience": 2}}, "patience_from"),
    ],
)
def test_a_run_under_a_setting_that_is_gone_opens_and_forks(changes, retired, lyot):
    stored = copied("store", "tiny", **changes)
    assert lyot_ray.describe(stored.run_id)["settings"][f"retired.{retired}"] == "run"
    assert lyot("tune", "results/tiny", "--dry-run").is_refusal(f"{retired}=run", "fork")
    fork = {**record.STORED, "fork": f"{stored.run_id}@2", "max_epochs": 3}
    assert lyot_ray.train(fork, sweep="tiny", arm="fork").epochs == 3
