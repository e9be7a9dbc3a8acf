"""The trainer without Ray."""

from pathlib import Path

import pytest
import torch
from helpers import TINY, losses, tiny

import lyot_ray
from lyot_ray.tasks.splits import Split
from lyot_ray.training.data import RunData
from lyot_ray.training.loop import Trainer
from lyot_ray.training.ranks import Ranks
from lyot_ray.training.state import RunState


def test_a_rank_ends_its_warm_up_when_the_first_does():
    class SecondRank(Ranks):
        heard = iter([0.0, 0.95])

        def broadcast(self, value):
            return next(self.heard)

    trainer = Trainer(RunState.initial(tiny()), SecondRank())
    trainer.warm_up()
    assert [score.value for score in trainer.state.warmup.values()] == [2, 0.95]


def test_a_diverged_run_is_recorded_as_failed():
    with pytest.raises(ArithmeticError):
        lyot_ray.train({**TINY, "optimizer.lr": 1e30, "optimizer.clip": None})
    (row,) = lyot_ray.load().itertuples()
    assert row.status == "failed"
    assert "nan" in row.reason


@pytest.mark.parametrize(
    "settings",
    [
        {"curriculum": "pause"},
        {"curriculum": "text", "staging": "none"},
        {"curriculum": "answer-only"},
        {"max_latent_stage": 0},
        {"staging": "none", "uniform_prob": 0},
        {"task": "tree", "c_thought": 2, "model.n_positions": 80, "backprop_passes": 2},
        {"task": {"name": "dag", "nodes": 12, "max_edges": 14}, "task.max_depth": 4},
    ],
    ids=str,
)
def test_each_method_lowers_its_loss_and_can_be_probed(settings, lyot):
    pace = {"staging": "none", "steps_per_epoch": 15, "max_epochs": 2, "optimizer.lr": 0.01}
    row = lyot_ray.train({**TINY, **pace, **settings})
    first, second = losses(Path("results/python"), row.run_id)
    assert second < first
    assert lyot("probe", row.checkpoint, "--graphs", 20, "--format", "json").json()["stages"]


def test_the_rate_decays_only_at_the_last_stage():
    epochs = Trainer(RunState.initial(tiny({"optimizer.decay_steps": 4}))).epochs()
    rates = [next(epochs).scores["train/lr"].value / tiny().optimizer.lr for _ in range(4)]
    assert rates == pytest.approx([1, 1, 0.525, 0.05])


@pytest.mark.parametrize(("reset", "steps"), [("never", 12), ("stage", 6), ("epoch", 3)])
def test_optimizer_resets(reset, steps):
    state = RunState.initial(tiny({"reset_optimizer": reset}))
    for _ in zip(range(4), Trainer(state).epochs(), strict=False):
        pass
    assert state.optimizer.tensors()["1.0.step"] == steps


def test_the_arms_of_a_seed_share_their_weights_and_graphs():
    def start(settings):
        config = tiny(settings)
        graphs = [torch.tensor(RunData(config).split(s).edges) for s in list(Split)[:2]]
        return [RunState.initial(config).model.backbone.head.weight, *graphs]

    assert all(map(torch.equal, start({}), start({"curriculum": "path", "loss": "set"})))
    assert not any(map(torch.equal, start({}), start({"seed": 1})))
