"""What release 0.1.0 (commit 7c52afc, format 1) wrote still opens, continues and matches.

`released/record.py` made the files in that folder, with the release's own code.
"""

import json
import shutil
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import losses, read_table
from released import record

import lyot_ray

FACTS = json.loads((record.HERE / "facts.json").read_text())
STORE, RUN_ID = Path("results/tiny"), FACTS["stored"]["run_id"]
ACROSS_MACHINES = 1e-4

GOLDEN_LOSSES = FACTS["losses"] | {"scratch": [3.536968, 4.752683, 3.271852]}


@pytest.fixture
def store():
    shutil.copytree(record.HERE / "store", "results")


def test_its_store_and_checkpoint_open(store, lyot):
    (row,) = lyot("compare", "--format", "json").json()
    assert (row["test_acc"], row["held_epochs"]) == (FACTS["stored"]["test_acc"], 0)
    assert lyot_ray.load().trained_steps.tolist() == [6]
    assert lyot("report", "--sweep", "tiny", "--out", "report").code == 0
    stored = lyot_ray.load("predictions")
    Path("tasks.txt").write_text("\n".join(stored.prompt))
    found = lyot("predict", STORE / "checkpoints" / RUN_ID, "tasks.txt", "--format", "json").json()
    assert [each["answer"] for each in found] == stored.prediction.tolist()
    probabilities = [each["probability"] for each in found]
    assert probabilities == pytest.approx(stored.probability.tolist(), rel=ACROSS_MACHINES)


def test_its_run_continues_as_it_would_have(store):
    row = lyot_ray.train({**record.STORED, "max_epochs": 4}, sweep="tiny")
    assert (row.run_id, row.epochs, row.trained_steps) == (RUN_ID, 4, 12)
    assert losses(STORE, RUN_ID) == pytest.approx(FACTS["stored"]["losses"], rel=ACROSS_MACHINES)


@pytest.mark.parametrize("profile", GOLDEN_LOSSES)
def test_golden_losses(profile):
    expected = pytest.approx(GOLDEN_LOSSES[profile], rel=ACROSS_MACHINES)
    assert record.golden_losses(profile) == expected


def drop_column(table, column):
    file = STORE / table / f"{RUN_ID}.parquet"
    pq.write_table(pq.read_table(file).drop_columns(column), file)


def test_a_file_may_lack_a_later_column_but_not_a_key(store, lyot):
    drop_column("runs", "warmup_steps")
    drop_column("metrics", "ceiling")
    assert lyot_ray.load().warmup_steps.tolist() == [0]
    assert lyot_ray.load("metrics").ceiling.isna().all()
    assert lyot("compare").code == 0
    drop_column("runs", "seed")
    assert lyot("compare").is_refusal("damaged")


def test_a_folder_of_two_releases_opens_in_plain_pandas_and_duckdb(store):
    drop_column("metrics", "ceiling")
    lyot_ray.train({**record.STORED, "max_epochs": 3, "seed": 1}, sweep="tiny")
    for table, column in {"runs": "trained_steps", "metrics": "ceiling"}.items():
        by_duckdb = duckdb.sql(f"FROM '{STORE}/{table}/*.parquet'").df()
        for frame in (read_table(STORE, table), by_duckdb):
            assert frame.run_id.nunique() == 2
            assert frame[column].notna().any()
    assert sorted(read_table(STORE, "runs").trained_steps) == [6, 9]
    assert len(pd.read_parquet(STORE / "predictions")) == 40
