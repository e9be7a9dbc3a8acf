"""The trainer without Ray: learning, exact resumes, checkpoints and run identity."""

import json
from itertools import count
from pathlib import Path

import pytest
import torch
from helpers import TINY, assert_same_tensors, folder_at, losses, runs_by_arm, tiny

import lyot_ray
from lyot_ray.config.resolve import resolve
from lyot_ray.records import Outcome, Status
from lyot_ray.sweep.rows import new_row
from lyot_ray.tasks.splits import Split
from lyot_ray.training.data import RunData
from lyot_ray.training.loop import Trainer
from lyot_ray.training.process import callers_settings_kept
from lyot_ray.training.ranks import Ranks
from lyot_ray.training.run import Observer, execute
from lyot_ray.training.state import RunState

CARD_LIKE = {
    "model.dropout": 0.1,
    "optimizer": "adamw",
    "stage_mixing": "sampled",
    "data.train_graphs": 40,
    "shuffle_nodes": True,
    "reset_optimizer": "stage",
    "weight_average": None,
    "lr_schedule": {"name": "cosine", "warmup_steps": 4, "steps": 9},
}


class StopsAt(Observer):
    def __init__(self, poll):
        self.polls, self.poll = count(1), poll

    def stop_request(self):
        return Outcome(Status.INTERRUPTED, "asked") if next(self.polls) == self.poll else None


def run(config, results, observer=None):
    folder = folder_at(results)
    execute(config, folder, new_row(config, folder.name, "arm", {}), observer or Observer())
    return runs_by_arm(Path(folder.root.path)).loc["arm"]


def assert_same_run(row, other):
    sweeps = [Path(each.checkpoint).parents[2] for each in (row, other)]
    assert losses(sweeps[0], row.run_id) == losses(sweeps[1], other.run_id)
    assert_same_tensors(row.checkpoint, other.checkpoint)
    assert (row.status, row.test_acc) == (other.status, other.test_acc)


@pytest.mark.parametrize("recipe", [{}, CARD_LIKE], ids=["laptop", "card-like"])
@pytest.mark.parametrize("poll", [2, 6, 10, 12, 18], ids="stopped at {}".format)
def test_a_resumed_run_is_bit_for_bit_the_same(recipe, poll):
    config = tiny(recipe)  # the warm-up takes polls 1 to 4, and each epoch four more
    assert run(config, "resumed", StopsAt(poll)).status == "interrupted"
    assert_same_run(run(config, "resumed"), run(config, "straight"))


def test_a_larger_budget_extends_a_run_exactly():
    assert run(tiny({"max_epochs": 3}), "extended").epochs == 3
    assert_same_run(run(tiny({"max_epochs": 5}), "extended"), run(tiny({"max_epochs": 5}), "whole"))


def test_a_truncated_newest_checkpoint_gives_way_to_the_one_before():
    newest = Path(run(tiny(), "damaged", StopsAt(18)).checkpoint)
    newest.write_bytes(newest.read_bytes()[:-100])
    assert_same_run(run(tiny(), "damaged"), run(tiny(), "whole"))


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(b"cut")])
def test_a_record_outlives_its_checkpoints(damage):
    row = lyot_ray.train(TINY)
    for file in Path(row.checkpoint).parent.iterdir():
        damage(file)
    with pytest.raises(lyot_ray.InputError, match="can't go on from epoch 4"):
        lyot_ray.train({**TINY, "max_epochs": 5})
    assert lyot_ray.train(TINY) == row
    assert len(lyot_ray.load("predictions")) == 50


def test_a_lowered_budget_is_never_less_than_what_was_trained():
    assert run(tiny({"max_epochs": 9}), "results", StopsAt(22)).epochs == 4
    row = run(tiny({"max_epochs": 3}), "results")
    assert (row.status, row.epochs, row.max_epochs) == ("exhausted", 4, 4)
    assert (row.reason, json.loads(row.config)["max_epochs"]) == ("used its 4 epochs", 4)


def test_the_api_leaves_its_callers_torch_as_it_was():
    def settings():
        precision = torch.get_float32_matmul_precision()
        return torch.get_num_threads(), precision, torch.get_rng_state().tolist()

    before = settings()
    lyot_ray.train({**TINY, "hardware.threads": before[0] + 1, "precision": "tf32"})
    assert settings() == before


def test_the_api_keeps_a_precision_that_was_set_for_one_backend():
    with callers_settings_kept():
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        lyot_ray.train(TINY)
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize("given", [lyot_ray.SearchSpace(), {"loss": {"grid_search": ["ce"]}}])
def test_the_api_refers_a_search_space_to_tune(given):
    with pytest.raises(lyot_ray.InputError, match="lyot tune"):
        lyot_ray.train(given)


def test_a_rank_ends_its_warm_up_when_the_leader_does():
    class Follower(Ranks):
        heard = iter([0.0, 0.95])

        def broadcast(self, value):
            return next(self.heard)

    trainer = Trainer(RunState.initial(tiny()), Follower())
    trainer.warm_up()
    assert [score.value for score in trainer.state.warmup.values()] == [2, 0.95]


def test_only_the_last_two_checkpoints_and_the_best_are_kept():
    row = run(tiny({"max_epochs": 8}), "results")
    kept = {file.name for file in Path(row.checkpoint).parent.iterdir()}
    assert kept == {*(f"epoch-000{n}.safetensors" for n in (7, 8)), Path(row.best_checkpoint).name}
    accuracy = lyot_ray.load("metrics").query("metric == 'eval/acc'").set_index("epoch").value
    assert accuracy[int(Path(row.best_checkpoint).stem[-4:])] == accuracy.max()


def test_a_diverged_run_is_recorded_as_failed():
    with pytest.raises(ArithmeticError):
        lyot_ray.train({**TINY, "optimizer.lr": 1e30, "optimizer.clip": None})
    (row,) = lyot_ray.load().itertuples()
    assert row.status == "failed"
    assert "nan" in row.reason


def test_the_api_trains_once_and_loads_frames():
    row = lyot_ray.train(TINY, arm="mine")
    assert (row.status, row.epochs, row.steps, row.stage) == ("exhausted", 4, 12, 2)
    assert lyot_ray.train(TINY, arm="mine") == row
    predictions = lyot_ray.load("predictions")
    assert (predictions.prediction == predictions.answer).mean() == row.test_acc
    assert {"thought1/target_arm", "thoughts/one_arm"} < set(lyot_ray.load("metrics").metric)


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
    assert state.updater.tensors()["1.0.step"] == steps


def test_the_arms_of_a_seed_share_their_weights_and_graphs():
    def start(settings):
        config = tiny(settings)
        graphs = [torch.tensor(RunData(config).split(s).edges) for s in list(Split)[:2]]
        return [RunState.initial(config).gpt2.lm_head.weight, *graphs]

    assert all(map(torch.equal, start({}), start({"curriculum": "path", "loss": "set"})))
    assert not any(map(torch.equal, start({}), start({"seed": 1})))


def test_a_runs_id_follows_what_it_computes():
    same = [{"max_epochs": 99}, {"stall": None}, {"logging.wandb": "off"}, {"hardware.threads": 2}]
    changed = [{}, {"seed": 1}, {"loss": "set"}, {"task.arms": 3}, {"staging.epochs_per_stage": 2}]
    assert {tiny(settings).run_id for settings in same} == {tiny().run_id}
    assert len({tiny(settings).run_id for settings in changed}) == len(changed)


def test_a_config_survives_its_own_json():
    config = resolve("laptop", {"staging": lyot_ray.Threshold(metric="coverage", patience=3)})
    assert type(config).model_validate(config.settings()) == config
