"""What commit 2532c30 (format 3) wrote still opens and continues.

`released/format3/record.py` made the files in that folder, with the release's own code.
"""

import json
import shutil
from pathlib import Path

import pytest
from helpers import losses

import lyot_ray
from lyot_ray.sweep.planning.space import load_space

HERE = Path(__file__).parent / "released" / "format3"
FACTS = json.loads((HERE / "facts.json").read_text())
STORE, ACROSS_MACHINES = Path("results/held"), 1e-4


@pytest.fixture
def train():
    shutil.copytree(HERE / "store", "results")
    shutil.copy(HERE / "tasks.txt", ".")
    space = load_space(Path(shutil.copy(HERE / "space.py", ".")).absolute())

    def run(arm, settings=None, **options):
        settings = {**space.base, **space.arms[arm], **(settings or {})}
        return lyot_ray.train(settings, profile="scratch", sweep="held", arm=arm, **options)

    return run


def test_its_store_opens(train, lyot):
    found = lyot_ray.load().set_index("arm")
    for column in ("run_id", "status", "test_acc"):
        assert found[column].to_dict() == {arm: facts[column] for arm, facts in FACTS.items()}
    assert (lyot_ray.load("metrics").metric == "custom/released-size").sum() == 3
    assert lyot("report", "--sweep", "held", "--out", "report").code == 0


@pytest.mark.filterwarnings("error::lyot_ray.errors.LyotWarning")
@pytest.mark.parametrize("arm", ["paused", "fork", "own", "llama"])
def test_its_checkpoints_answer_as_they_did(train, arm):
    stored = lyot_ray.load("predictions").query(f"run_id == '{FACTS[arm]['run_id']}'")
    Path("asked.txt").write_text("\n".join(stored.prompt))
    found = lyot_ray.load_model(f"held/{arm}/0").predict("asked.txt")
    assert found.answer.tolist() == stored.prediction.tolist()
    expected = pytest.approx(stored.probability.tolist(), rel=ACROSS_MACHINES)
    assert found.probability.tolist() == expected


@pytest.mark.parametrize("arm", FACTS)
def test_its_runs_continue_as_they_would_have(train, arm):
    row = train(arm, {"max_epochs": 5}, vouch=["held/own/0"] * (arm == "own"))
    assert (row.run_id, len(lyot_ray.load())) == (FACTS[arm]["run_id"], len(FACTS))
    assert losses(STORE, row.run_id) == pytest.approx(FACTS[arm]["losses"], rel=ACROSS_MACHINES)


def test_a_class_with_the_old_hash_forks_and_is_adopted_once_vouched_for(train, lyot):
    run_id = FACTS["own"]["run_id"]
    for space in ("space.py", "results/held"):
        result = lyot("tune", space, "--classes=space.py", "--arm=own", "--dry-run")
        assert result.is_refusal("own seed 0", f"--vouch held/{run_id}")
    assert lyot("tune", "space.py", "--arm=own", f"--vouch={run_id}").code == 0
    plan = lyot("tune", "space.py", "--set=max_epochs=5", "--dry-run", "--format=json").json()
    assert {run["arm"]: run["run_id"] for run in plan} == {a: f["run_id"] for a, f in FACTS.items()}
    assert all(run["action"].startswith("continue from epoch") for run in plan)

    fork = train("own", {"fork": "held/own/0@3", "max_epochs": 5})
    assert losses(STORE, fork.run_id) == pytest.approx(FACTS["own"]["losses"], rel=ACROSS_MACHINES)


def test_a_new_seed_joins_its_row(train):
    row = train("llama", {"seed": 1})
    assert lyot_ray.load().query("arm == 'llama'").config_id.tolist() == [row.config_id] * 2
