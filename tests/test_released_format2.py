"""What commit 7f09ba2 (format 2) wrote still opens, continues and matches.

`released/format2/record.py` made the files in that folder, with the release's own code.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import losses, tiny
from released import record as first_record
from released.format2 import cases, record
from released.format2.space import ARMS, BASE

import lyot_ray
from lyot_ray.config.resolve import resolve
from lyot_ray.store.folder import by_epoch
from lyot_ray.store.reading import read_runs
from lyot_ray.sweep.planning.plan import Choices, Planner
from lyot_ray.sweep.planning.space import BUNDLED, load_space
from lyot_ray.sweep.rules.shared_epochs import SharedEpochs
from lyot_ray.sweep.rules.siblings import sibling_key
from lyot_ray.training.data import RunData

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


# These arms now match their author's configs, so they are other runs than they were.
ATC_GATE = {"name": "threshold", "patience": 5, "patience_from": "stage", "threshold": 0.9}
AS_RELEASED = {
    ("tree20", "atc"): {"gate_rows": "all"},
    ("tree20", "coconut-gated"): {"gate_rows": "all"},
    ("tree20", "harder-data"): {"gate_rows": "all", "staging": ATC_GATE},
    ("tree20", "no-curriculum"): {"uniform_prob": 0},
}


@pytest.mark.parametrize("name", FACTS["bundled_ids"])
def test_its_bundled_spaces_keep_their_run_ids(name):
    for profile, expected in FACTS["bundled_ids"][name].items():
        space = load_space(BUNDLED / f"{name}.py")
        arms = {arm: {**space.arms[arm], **AS_RELEASED.get((name, arm), {})} for arm, _ in expected}
        runs = Planner(replace(space, arms=arms), Choices(seeds=1), profile, name).plan()
        found = [[run.row.arm, run.row.run_id] for run in runs]
        assert [each for each in expected if each not in found] == []


@pytest.mark.parametrize("case", [*cases.FROM_OUTSIDE, *cases.FROM_THE_SOURCE], ids=cases.name_of)
def test_its_sound_classes_keep_their_run_ids(case):
    assert cases.config_of(case).run_id == FACTS["users_ids"][cases.name_of(case)]


def test_a_class_with_a_budget_of_its_own_keeps_its_id_and_its_meaning(monkeypatch):
    kinds = lyot_ray.Curriculum.choices
    monkeypatch.setitem(kinds, "latch", kinds["latch"])  # one of them takes that name
    released = ["43d7290aa05b", "f04af122ff1d", "3e92e4a66d96", "b74a9ee59cf8", "1a7b8080936c"]
    arms = load_space(record.HERE / "own_budgets.py").arms.values()
    assert [resolve("laptop", arm).run_id for arm in arms] == released
    for config in (tiny({"task": lyot_ray.Tree(nodes=12)}, arm) for arm in arms):
        batch, _ = next(RunData(config).blocks(1, config.layout.last_stage))
        assert len(set(batch.is_thought.sum(axis=1))) > 1
