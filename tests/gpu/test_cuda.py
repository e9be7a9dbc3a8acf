"""A GPU's results against the CPU's. `make test-gpu` runs this file alone, with no conftest."""

import os
import subprocess
import sys

import pytest
import torch
from tiny_text import settings_in

from lyot_ray.checkpoints.format import Checkpoint
from lyot_ray.config.resolve import resolve
from lyot_ray.methods.grpo import Grpo
from lyot_ray.store.location import Location
from lyot_ray.training.data import RunData
from lyot_ray.training.gpu_check import gpu_problem
from lyot_ray.training.loop import Trainer
from lyot_ray.training.process import callers_settings_kept, prepare_process
from lyot_ray.training.state import RunState
from lyot_ray.training.step import Stepper

DEVICE = os.getenv("GPU_TEST_DEVICE", "cpu")
"""`make test-gpu` sets `cuda`. `make test` runs them on the CPU, so that they keep working."""

SMALL = {
    "task.length": 2,
    "model": {"n_embd": 16, "dropout": 0},
    "data": {"train_graphs": 64, "validation_graphs": 50, "test_graphs": 50},
    "staging": {"name": "clock", "epochs_per_stage": 1},
    "batch_size": 8,
    "steps_per_epoch": 3,
}

FEW_THOUGHTS = {"curriculum.thoughts": 2, "model.lora.r": 4, "model.lora.dropout": 0}

only_cuda = pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA device")


def first_losses(state, count=3):
    with callers_settings_kept():
        prepare_process(state.config)
        epochs = Trainer(state).epochs()
        return [next(epochs).scores["train/loss"].value for _ in range(count)]


@pytest.mark.parametrize(
    ("profile", "method", "arithmetic"),
    [
        ("card", {}, {}),
        ("card", {}, {"precision": "tf32"}),
        ("card", {}, {"precision": "bf16"}),
        pytest.param("card", {"model.n_embd": 768}, {}, marks=only_cuda),
        ("card", {"curriculum": "text"}, {}),
        ("card", {"backprop_passes": 1}, {}),
        ("card", {"curriculum": "atc", "backprop_passes": 1}, {}),
        ("card", {"thought": "projected"}, {"precision": "bf16"}),
        ("scratch", {}, {}),
        ("scratch", {"thought": {"name": "mixture", "teacher_forcing": True}}, {}),
        ("laptop", {"warmup": {"length": 16, "max_steps": 4}}, {}),
        pytest.param("card", {"staging": "none"}, {"hardware.compile": True}, marks=only_cuda),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("error:compiling failed")
def test_it_trains_as_the_cpu_does(profile, method, arithmetic):
    expected = first_losses(RunState.initial(resolve(profile, SMALL, method)))
    state = RunState.initial(resolve(profile, SMALL, method, arithmetic), DEVICE)
    assert first_losses(state) == pytest.approx(expected, rel=0.02)
    assert 0 <= Trainer(state).test().scores["test/acc"].value <= 1


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("gpt2", {}),
        ("llama", {"precision": "bf16"}),
        ("gpt2", {"curriculum": "codi-rows", "hardware.tokens_at_once": 200}),
        ("gpt2", {"curriculum": "text", "model.lora": {"r": 4, "frozen": "bf16"}}),
        ("gpt2", FEW_THOUGHTS | {"curriculum": "codi"}),
        ("llama", FEW_THOUGHTS | {"curriculum": "pccot"}),
        ("gpt2", FEW_THOUGHTS | {"curriculum": "sim-cot"}),
        ("llama", FEW_THOUGHTS | {"curriculum": "colar"}),
    ],
    ids=str,
)
def test_a_pretrained_model_trains_as_on_the_cpu(architecture, changes, tmp_path):
    settings = settings_in(tmp_path, architecture, 160) | {"model.dropout": 0, "batch_size": 21}
    settings |= {"model.max_new_tokens": 4}
    states = [
        RunState.initial(resolve("pretrained", settings, changes, {"precision": "float32"})),
        RunState.initial(resolve("pretrained", settings, changes), DEVICE),
    ]
    for state in states:
        state.load_starting_weights(None)
    expected, found = (first_losses(state, 2) for state in states)
    assert found == pytest.approx(expected, rel=0.02)
    assert 0 <= Trainer(states[1]).test().scores["test/acc"].value <= 1


@only_cuda
@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_building_a_model_leaves_the_callers_cuda_generator_alone(architecture):
    torch.cuda.manual_seed(123)
    before = torch.cuda.get_rng_state()
    RunState.initial(
        resolve("card", SMALL, {"model.architecture": architecture, "thought": "projected"})
    )
    assert torch.cuda.get_rng_state().equal(before)


@pytest.mark.parametrize("profile", ["card", "scratch"])
def test_a_checkpoint_resumes_on_either_device(profile, tmp_path):
    config = resolve(profile, SMALL)
    first_losses(state := RunState.initial(config, DEVICE), 1)
    (tmp_path / "saved").write_bytes(state.checkpoint().to_bytes())
    expected = first_losses(state, 2)
    for device in ("cpu", DEVICE):
        resumed = RunState.initial(config, device)
        resumed.restore(Checkpoint.read(Location.parse(tmp_path / "saved")))
        assert first_losses(resumed, 2) == pytest.approx(expected, rel=1e-3)


def test_grpo_takes_a_step_there(tmp_path):
    config = resolve("pretrained", settings_in(tmp_path, positions=256), {"curriculum": "colar"})
    config = config.model_copy(update={"curriculum": Grpo(thoughts=2, group=2)})
    state = RunState.initial(config, DEVICE)
    losses = Stepper(state.objective(), state)(next(RunData(config).blocks(1, 0)).to(DEVICE))
    assert losses["loss"].isfinite()
    assert 0 <= losses["reward"] <= 1


@only_cuda
@pytest.mark.parametrize("method", [None, "replace", "text", "codi", "pccot", "sim-cot", "colar"])
def test_a_step_never_waits_for_the_host(method, tmp_path):
    config = resolve("card", SMALL, {"model.dropout": 0.1})
    if method:
        config = resolve("pretrained", settings_in(tmp_path, positions=256), {"curriculum": method})
    state = RunState.initial(config, "cuda")
    batch = next(RunData(config).blocks(1, min(config.layout.last_stage, 2)))
    step = Stepper(state.objective(), state)
    step(batch.to("cuda"))
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = step(batch.to("cuda"))["loss"]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@only_cuda
@pytest.mark.parametrize(
    ("profile", "method"),
    [
        ("card", {"model.dropout": 0.1, "model.n_embd": 768}),
        ("card", {"curriculum": "codi-rows", "staging": "none", "precision": "bf16"}),
        ("card", {"task": "tree", "thought": "projected"}),
        ("scratch", {"lr_schedule.start": 2, "lr_schedule.steps": 12}),
    ],
    ids=str,
)
def test_a_replayed_step_is_the_eager_one(profile, method, monkeypatch):
    config, replays = resolve(profile, SMALL, {"steps_per_epoch": 6}, method), []
    graphed = resolve(profile, SMALL, {"steps_per_epoch": 6, "hardware.cuda_graph": True}, method)
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda self: replays.append(replay(self)))
    found = first_losses(replayed := RunState.initial(graphed, "cuda"), 4)
    assert len(replays) >= 12
    expected = first_losses(eager := RunState.initial(config, "cuda"), 4)
    assert found == pytest.approx(expected, rel=1e-3)
    torch.testing.assert_close(replayed.ema.weights(), eager.ema.weights(), atol=1e-3, rtol=0)


@only_cuda
@pytest.mark.parametrize("method", ["replace", "codi", "pccot"])
def test_a_replayed_step_on_text_is_the_eager_one(method, tmp_path, monkeypatch):
    own = {"curriculum": method, "precision": "float32", "model.dropout": 0, "staging": "none"}
    own |= {"batch_size": 21, "optimizer.lr": 1e-4}
    settings = (
        settings_in(tmp_path, positions=160),
        own,
        {} if method == "replace" else FEW_THOUGHTS,
    )
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda self: replays.append(replay(self)))
    graphed = resolve("pretrained", *settings, {"hardware.cuda_graph": True})
    found = first_losses(RunState.initial(graphed, "cuda"), 8)
    assert replays
    expected = first_losses(RunState.initial(resolve("pretrained", *settings), "cuda"), 8)
    assert found == pytest.approx(expected, rel=1e-3)


@only_cuda
def test_the_check_before_a_sweep_passes():
    assert gpu_problem() is None


@only_cuda
def test_a_cpu_run_leaves_cuda_alone():
    code = f"""if True:
        import torch
        from lyot_ray.config.resolve import resolve
        from lyot_ray.training.dry_run import DryRun
        DryRun(resolve("scratch", {SMALL}))
        print(torch.cuda.is_initialized())"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@only_cuda
@pytest.mark.parametrize("method", ["ring", "colar"])
def test_a_trained_model_is_asked_there_as_on_the_cpu(method):
    from lyot_ray.checkpoints.trained import TrainedModel
    from lyot_ray.probes.loading import on_device
    from lyot_ray.probes.model import Model

    config = resolve("scratch", SMALL, {"curriculum": method, "model.n_positions": 256})
    trained = TrainedModel.of_checkpoint(RunState.initial(config).checkpoint())
    here, there = (Model(on_device(trained, device)) for device in ("cpu", "cuda"))
    prompts = here.tasks(8).prompt
    assert there.gpt2.device.type == "cuda"
    assert there.generate(prompts, 2, 1.0).equals(here.generate(prompts, 2, 1.0))
    expected = here.probabilities(prompts).to_numpy()
    assert there.probabilities(prompts).to_numpy() == pytest.approx(expected, abs=1e-3)
