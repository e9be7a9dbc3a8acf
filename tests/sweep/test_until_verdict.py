"""`tune --until-verdict`. But for the last test, runs end at once with the scores given here."""

from dataclasses import replace
from pathlib import Path

import pytest
from helpers import TINY, folder_at

import lyot_ray
from lyot_ray import Comparison, SearchSpace
from lyot_ray.sweep.planning.plan import Choices, Planner
from lyot_ray.sweep.request import Result
from lyot_ray.sweep.sweep import Sweep

ARMS = {"a": {}, "b": {"loss": "set"}, "c": {"loss": "uniform"}}
TUNE = "tune", "sweep.py", "--until-verdict"


@pytest.fixture
def study(monkeypatch):
    """It returns each round's runs. A round ends early at a score that is None."""
    rounds = []

    def train(self, plan, *_):
        due = plan.due
        while due:
            rounds.append(sorted(f"{run.row.arm}{run.row.seed}" for run in due))
            for run in due:
                own = planned[run.row.arm]
                if (score := own[run.row.seed % len(own)]) is None:
                    return Result(unfinished=1)
                ending = {"status": "exhausted", "epochs": 60, "steps": 6000, "test_n": 1000}
                self.folder.write_run(replace(run.row, test_acc=score, **ending))
            due = self._more_seeds()
        return Result()

    def plan(comparisons="Comparison(a='a', b='b')", more="", **scores):
        planned.update(scores)
        arms = {arm: ARMS[arm] for arm in planned}
        space = f"SearchSpace(arms={arms}, comparisons=[{comparisons}], {more})"
        Path("sweep.py").write_text(f"from lyot_ray import *\nspace = {space}")
        return rounds

    planned = {}
    monkeypatch.setattr(Sweep, "_train", train)
    return plan


def seeds():
    return lyot_ray.load().groupby("arm").seed.count().to_dict()


def test_it_adds_one_look_at_a_time_and_only_to_the_compared_arms(study, lyot):
    rounds = study(a=[0.9, 0.91, 0.92, 0.7, 0.93], b=[0.6, 0.61, 0.62, 0.71, 0.63], c=[0.5])
    assert len(lyot(*TUNE, "--dry-run", "--format=json").json()) == 9
    result = lyot(*TUNE)
    assert rounds[1:] == [["a4", "b4"]]
    assert seeds() == {"a": 5, "b": 5, "c": 1}
    assert "a against b: unresolved at 4 seeds; training both to 5." in result.err
    assert result.err.count("Profile:") == 1
    assert "better" in result.out
    assert "Nothing is left to train" in lyot(*TUNE).err


@pytest.mark.parametrize(("options", "most"), [((), 32), (("--seeds=9",), 8)])
def test_an_unresolved_end_says_what_is_ruled_out(study, lyot, options, most):
    study(a=[0.7, 0.8, 0.75], b=[0.8, 0.7, 0.75])
    result = lyot(*TUNE, *options)
    assert (result.code, seeds()) == (0, {"a": most, "b": most})
    assert "is ruled out" in " ".join(result.out.split())


def test_a_decided_comparison_costs_no_more_seeds(study, lyot):
    pairs = "Comparison(a='a', b='b'), Comparison(a='a', b='c')"
    study(pairs, a=[0.8, 0.9], b=[0.1, 0.2], c=[0.9, 0.8])
    lyot(*TUNE, "--seeds=8")
    assert seeds() == {"a": 8, "b": 5, "c": 8}


def test_the_same_command_goes_on_where_it_was_cut_off(study, lyot):
    rounds = study(a=[0.9, 0.91, 0.92, 0.7, None], b=[0.6, 0.61, 0.62, 0.71, 0.63], c=[0.5])
    assert "waiting" in lyot(*TUNE, "--time=1h").out
    study(a=[0.93])
    assert "better" in lyot("tune", "results/sweep", "--until-verdict").out
    assert rounds[1:] == [["a4", "b4"]] * 2


def test_a_single_test_gets_its_seeds_after_the_spaces_own(study, lyot):
    rounds = study("Comparison(a='a', b='b', seeds=3)", "seeds=[7, 5]", a=[0.9], b=[0.6])
    lyot(*TUNE)
    assert rounds == [["a5", "a7", "a8", "b5", "b7", "b8"]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--arm=a"], "needs a planned comparison"),
        (["--seeds=3"], "--seeds 4 or more"),
        (["--seed=3"], "no --seed"),
        (["--set=loss=ce"], "same config as another arm"),
        (["--set=staging.threshold=0.8"], "is skipped"),
    ],
)
def test_what_can_give_no_verdict_is_refused(study, lyot, options, words):
    rounds = study(a=[0.9], b=[0.6])
    assert lyot(*TUNE, *options).is_refusal(words)
    assert not rounds


def test_an_earlier_verdict_doesnt_pass_for_a_changed_arm(study, lyot):
    study(a=[0.9, 0.91], b=[0.6, 0.61])
    assert lyot("tune", "single", "--until-verdict").is_refusal("comparisons=")
    assert "better" in lyot(*TUNE).out
    assert lyot(*TUNE, "--set=batch_size=16").is_refusal("another config", "--name")


def test_the_arms_of_a_comparison_arent_stopped_early():
    space = SearchSpace(arms=ARMS, comparisons=[Comparison(a="a", b="b")])
    runs = {run.row.arm: run for run in Planner(space, Choices(), "scratch", "sweep").plan()}
    for status in ("stalled", "pruned"):
        due = [arm for arm, run in runs.items() if run.is_due(replace(run.row, status=status))]
        assert due == [arm for arm, run in runs.items() if not run.config.stall] == ["a", "b"]


@pytest.mark.slow
def test_its_rounds_train_through_ray():
    space = SearchSpace(
        base={**TINY, "max_epochs": 3, "logging.wandb": "off"},
        arms={"a": {}, "b": {"optimizer.lr": 3.1e-3}},
        comparisons=[Comparison(a="a", b="b")],
    )
    table = lyot_ray.run_sweep(space, until_verdict=True, seeds=5)
    (verdict,) = table.set_index("arm").verdicts["a"]
    assert (verdict["verdict"], verdict["seeds"], verdict["next_look"]) == ("unresolved", (5, 5), 6)
    assert not folder_at("results", "notebook").queue.exists()
