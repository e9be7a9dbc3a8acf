"""What commit 0fc571b (format 4) wrote still opens and continues.

`released/format4/record.py` made the files in that folder, with the release's own code.
"""

import json
import shutil
from pathlib import Path

import pytest
from helpers import folder_at, losses, train_in_order
from tiny_text import forget_what_was_loaded

import lyot_ray
from lyot_ray.checkpoints.format import Checkpoint
from lyot_ray.store.location import Location
from lyot_ray.sweep.planning.space import load_space
from lyot_ray.sweep.planning.stored_space import StoredSpace

HERE = Path(__file__).parent / "released" / "format4"
FACTS = json.loads((HERE / "facts.json").read_text())
STORE, ACROSS_MACHINES = Path("results/held"), 1e-3
THEN_THE_DEFAULTS = {"solved_at": 0.99, "tested": "last"}

pytestmark = pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="its paths are Linux's")


@pytest.fixture
def space():
    shutil.copytree(HERE / "store", "results")
    shutil.copytree(HERE / "inputs", ".", dirs_exist_ok=True)
    forget_what_was_loaded()
    return load_space(Path(shutil.copy(HERE / "space.py", ".")).absolute())


def test_its_store_opens(space, lyot):
    found = lyot_ray.load().set_index("arm")
    for arm, facts in FACTS.items():
        assert (found.run_id[arm], found.status[arm]) == (facts["run_id"], facts["status"])
    assert (found.test_acc["own"], found.tested_epoch["own"]) == (FACTS["own"]["test_acc"], 3)
    assert lyot("report", "--sweep", "held", "--out", "report").code == 0


@pytest.mark.parametrize("arm", sorted(FACTS.keys() - {"partway"}))
def test_its_checkpoints_answer_as_they_did_without_the_models_folder(space, arm):
    shutil.rmtree("model")
    stored = lyot_ray.load("predictions").query(f"run_id == '{FACTS[arm]['run_id']}'")
    Path("asked.txt").write_text("\n".join(stored.prompt))
    found = (model := lyot_ray.load_model(f"held/{arm}/0")).predict("asked.txt")
    assert found.answer.tolist() == stored.prediction.tolist()
    expected = pytest.approx(stored.probability.tolist(), rel=ACROSS_MACHINES)
    assert found.probability.tolist() == expected
    is_cut = found.tokens.to_numpy() == 24  # the release could count such a text as right
    assert model.evaluate().acc["all"] == ((stored.prediction == stored.answer) & ~is_cut).mean()


def test_its_folder_continues_as_it_would_have(space):
    folder, steps = folder_at("results", "held"), []
    stored = StoredSpace.of(folder, ())
    (partway,) = train_in_order(stored, folder, steps=steps, arms=["partway"])
    assert (partway.run_id, len(steps)) == (FACTS["partway"]["run_id"], 6 - 2)
    train_in_order(stored, folder, {"max_epochs": 5}, arms=sorted(FACTS.keys() - {"text"}))
    train_in_order(stored, folder, {"max_epochs": 5}, arms=["text"])
    assert len(lyot_ray.load()) == len(FACTS)
    for facts in FACTS.values():
        assert losses(STORE, facts["run_id"]) == pytest.approx(facts["losses"], rel=ACROSS_MACHINES)


@pytest.mark.parametrize("arm", ["coconut", "own"])
def test_its_space_continues_with_the_defaults_that_it_had(space, arm):
    settings = space.base | space.arms[arm] | THEN_THE_DEFAULTS | {"max_epochs": 4}
    row = lyot_ray.train(settings, sweep="held", arm=arm)
    assert row.run_id == FACTS[arm]["run_id"]
    assert losses(STORE, row.run_id) == pytest.approx(FACTS[arm]["losses"][:4], rel=ACROSS_MACHINES)


def test_its_codi_runs_keep_the_class_that_trained_them(space):
    old = space.base | space.arms["codi"] | THEN_THE_DEFAULTS | {"curriculum": "codi-rows"}
    assert lyot_ray.train(old, sweep="held", arm="codi").run_id == FACTS["codi"]["run_id"]
    assert lyot_ray.load_model("held/codi/0").settings["curriculum"]["name"] == "codi-rows"


def test_a_fork_of_its_child_knows_what_every_ancestor_trained_on(space):
    child = next((STORE / "checkpoints" / FACTS["child"]["run_id"]).glob("epoch-0003*"))
    assert len(Checkpoint.read(Location(str(child.absolute()))).lineage.runs) == 2
    trained, test = (Path(name).read_text().splitlines(True) for name in ("train.txt", "test.txt"))
    Path("other.txt").write_text("".join(test[:8]))
    Path("mixed.txt").write_text("".join(test[8:] + trained[:5]))
    task = lyot_ray.Texts(train="other.txt", validation="validation.txt", test="mixed.txt")
    fork = {"task": task, "fork": "held/child/0@3", "max_epochs": 4}
    assert lyot_ray.train(space.base | fork, sweep="held", arm="fork").test_n == 8
