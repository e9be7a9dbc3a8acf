"""What commit 7f09ba2 (format 2) wrote still opens, continues and matches.

`released/format2/record.py` made the files in that folder, with the release's own code.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import losses
from released import record as first_record
from released.format2 import record
from released.format2.space import ARMS, BASE

import lyot_ray
from lyot_ray.config.resolve import resolve
from lyot_ray.store.folder import by_epoch
from lyot_ray.store.identity import sibling_key
from lyot_ray.store.reading import read_runs
from lyot_ray.sweep.rules.shared_epochs import SharedEpochs

FACTS = json.loads((record.HERE / "facts.json").read_text())
ACROSS_MACHINES = 1e-4


@pytest.fixture
def store():
    shutil.copytree(record.HERE / "store", "results")
    return Path("results/shared")


def test_its_store_opens(store, lyot, rows):
    assert {arm: row["test_acc"] for arm, row in rows().items()} == {
        arm: facts["test_acc"] for arm, facts in FACTS["stored"].items()
    }
    assert sorted(lyot_ray.load().trained_steps) == [6, 9, 9]
    assert sorted(lyot_ray.load("evaluations").acc) == FACTS["evaluations"]
    assert lyot("report", "--sweep", "shared", "--out", "report").code == 0
    assert Path("report/evaluations.tex").exists()


def test_its_checkpoint_with_a_thoughts_weights_answers_as_it_did(store):
    stored = lyot_ray.load("predictions")
    stored = stored[stored.run_id == FACTS["stored"]["projected"]["run_id"]]
    Path("tasks.txt").write_text("\n".join(stored.prompt))
    found = lyot_ray.load_model("shared/projected/0").predict("tasks.txt")
    assert found.answer.tolist() == stored.prediction.tolist()
    expected = pytest.approx(stored.probability.tolist(), rel=ACROSS_MACHINES)
    assert found.probability.tolist() == expected


@pytest.mark.parametrize("arm", ARMS)
def test_its_runs_continue_as_they_would_have(store, arm):
    facts, settings = FACTS["stored"][arm], {**BASE, **ARMS[arm], "max_epochs": 5}
    row = lyot_ray.train(settings, profile="scratch", sweep="shared", arm=arm)
    assert (row.run_id, row.trained_steps) == (facts["run_id"], facts["trained_steps"] + 6)
    assert losses(store, row.run_id) == pytest.approx(facts["losses"], rel=ACROSS_MACHINES)


def test_a_new_sibling_takes_up_its_shared_checkpoint(store, folder):
    shutil.rmtree(store / "checkpoints")
    store.rename("results/sweep")
    config = resolve("scratch", BASE, {"staging.epochs_per_stage": 3})
    # Epochs are shared within one version of the code, which this row and folder stand for.
    (row,) = read_runs(folder, FACTS["stored"]["slow"]["run_id"])
    row = replace(row, run_id=config.run_id)
    (released,) = Path("results/sweep/shared").iterdir()
    released.rename(released.with_name(sibling_key(row)))
    SharedEpochs(config, folder, row, [], {}).inherit()
    assert list(by_epoch(folder.checkpoints(row.run_id))) == [1]


@pytest.mark.parametrize("name", [*FACTS["losses"], *FACTS["method_losses"]])
def test_golden_losses(name):
    is_a_method = name in record.METHODS
    found = record.method_losses(name) if is_a_method else first_record.golden_losses(name)
    expected = FACTS["method_losses" if is_a_method else "losses"][name]
    assert found == pytest.approx(expected, rel=ACROSS_MACHINES)
