"""`compare --stages`."""

from statistics import fmean

import pytest
from helpers import ROOT, TINY, tiny

import lyot_ray
from lyot_ray.checkpoints.format import Checkpoint
from lyot_ray.store.location import Location
from lyot_ray.tasks.splits import Split
from lyot_ray.training.loop import Trainer
from lyot_ray.training.state import RunState


def scores_on(split, row):
    state = RunState.initial(tiny({"seed": row.seed}))
    state.restore(Checkpoint.read(Location(row.checkpoint)))
    evaluator = Trainer(state).evaluator(split)
    return evaluator.scores(evaluator.predict(state.ema))


def test_each_stage_is_scored_on_test_across_seeds(lyot):
    rows = [lyot_ray.train({**TINY, "seed": seed}, profile="laptop") for seed in range(4)]
    expected = [scores_on(Split.TEST, row) for row in rows]
    assert expected != [scores_on(Split.VALIDATION, row) for row in rows]
    frame = lyot_ray.compare(stages=True).set_index(["stage", "metric"])
    assert len(frame) == 7
    for (stage, metric), row in frame.iterrows():
        name = "eval/acc" if stage == "answer" else f"stage{stage}/{metric}"
        assert row.value == pytest.approx(fmean(each[name].value for each in expected))
        assert (row.split, row.seeds) == ("test", 4)
        assert row.low <= row.value < row.high
    assert frame.loc["0"].chance.tolist() == pytest.approx([0.1, 0.2, 0])
    assert frame.loc["0"].ceiling.tolist() == [0.5, 1, 1]
    table = lyot("compare", "--stages").out
    assert table.startswith("default on test")
    assert "0.1-0.5" in table
    assert set(lyot_ray.compare(stages=True, at_step=6).split) == {"validation"}


def test_an_older_store_says_that_its_stages_are_on_validation(lyot):
    store = "--sweep", "star2x5-study", "--results", ROOT / "results"
    table = lyot("compare", *store, "--stages", "--arm", "s2x5r-adaptive").out
    assert table.startswith("s2x5r-adaptive on validation")
    assert "These are not test scores" in table
    assert "0.045-0.5" in table
