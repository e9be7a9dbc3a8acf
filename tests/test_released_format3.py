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
    row = train(arm, {"max_epochs": 5})
    assert (row.run_id, len(lyot_ray.load())) == (FACTS[arm]["run_id"], len(FACTS))
    assert losses(STORE, row.run_id) == pytest.approx(FACTS[arm]["losses"], rel=ACROSS_MACHINES)
