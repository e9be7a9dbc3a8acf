"""What a GPU step relies on. Most of it can be checked without one."""

from types import SimpleNamespace

import pytest
import torch
from helpers import TINY, first_batch, tiny
from tiny_text import settings_in
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lyot_ray.config.losses import CrossEntropy
from lyot_ray.config.resolve import resolve
from lyot_ray.model.products import fast_products
from lyot_ray.sweep.planning.capacity import Capacity, Node
from lyot_ray.training import capture
from lyot_ray.training.capture import can_capture
from lyot_ray.training.memory import tokens_at_once
from lyot_ray.training.process import process_prepared
from lyot_ray.training.state import RunState
from lyot_ray.training.step import Stepper


def small_card(*layers):
    return resolve("card", TINY, {"warmup": None, "data.train_graphs": 64}, *layers)


def step_parts(config, device="cpu", stage=2):
    state = RunState.initial(config, device)
    return state, state.objective(), first_batch(config, stage, device)


class Devices(TorchDispatchMode):
    """Notes where the tensors of each operation are, scalars aside."""

    seen = frozenset()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        tensors = (t for t in tree_leaves((args, kwargs, result)) if isinstance(t, torch.Tensor))
        self.seen |= {tensor.device.type for tensor in tensors if tensor.ndim}
        return result


@pytest.mark.parametrize("loss", ["ce", "set", "uniform"])
def test_a_step_reads_no_value_and_strays_to_no_other_device(loss):
    # A meta tensor has no values, so any sync with the host would raise.
    _, objective, given = step_parts(small_card({"loss": loss}), "meta")
    with Devices() as devices:
        objective(given)["loss"].backward()
    assert devices.seen == {"meta"}


def test_a_stage_is_one_graph_for_all_of_its_batches():
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    _, objective, batch = step_parts(small_card({"model.dropout": 0}))
    compiled = torch.compile(objective, backend=backend, fullgraph=True, dynamic=False)
    for rows in (slice(0, 8), slice(8, 16)):
        torch.testing.assert_close(compiled(batch[rows]), objective(batch[rows]))
    assert len(graphs) == 1


def test_a_failed_compile_falls_back_to_eager_steps():
    def no_compiler(graph, _):
        raise RuntimeError("no compiler here")

    torch.compiler.reset()
    state, objective, given = step_parts(small_card({"model.dropout": 0}), stage=0)
    step, expected = Stepper(objective, state), objective(given)["loss"].item()
    step.compiled = torch.compile(objective, backend=no_compiler)
    with pytest.warns(UserWarning, match="eagerly"):
        assert step(given)["loss"].item() == pytest.approx(expected)
    assert step(given)["loss"].item() < expected


def test_bf16_autocast_follows_float32():
    gradients = []
    for precision in ("float32", "bf16"):
        state, objective, given = step_parts(tiny({"precision": precision}))
        objective(given)["loss"].backward()
        gradients.append(torch.cat([p.grad.flatten() for p in state.model.parameters()]))
    assert gradients[1].dtype == torch.float32
    assert not torch.equal(*gradients)
    assert torch.cosine_similarity(*gradients, dim=0) > 0.99


def test_trials_can_share_a_gpu():
    machine = Capacity([Node(cpus=16, gpus=2)])
    assert machine.runs_at_once(resolve("card")) == 2
    assert machine.runs_at_once(resolve("card", {"hardware.gpu_share": 0.25})) == 8


def test_only_a_step_that_is_all_ours_and_of_fixed_shape_is_captured():
    class Renamed(CrossEntropy):
        name = "renamed"

    class Mine(CrossEntropy):
        name = "mine-uncaptured"

        def __call__(self, log_probs, label, valid):
            return 2 * super().__call__(log_probs, label, valid)

    assert can_capture(small_card())
    assert can_capture(small_card({"loss": Renamed()}))
    for change in (
        {"loss": Mine()},
        {"backprop_passes": 1},
        {"workers": 2},
        {"model.looped": True},
    ):
        assert not can_capture(small_card(change))


def test_compiling_is_left_out_where_shapes_change_from_step_to_step():
    state, objective, _ = step_parts(small_card({"hardware.compile": True, "backprop_passes": 1}))
    assert Stepper.fastest(objective, state).compiled is None


def test_bf16_sees_each_update_of_the_weights():
    def losses(precision):
        config = tiny({"precision": precision, "model.architecture": "llama", "optimizer.lr": 0.02})
        with process_prepared(config):
            state, objective, given = step_parts(config)
            return [Stepper(objective, state)(given)["loss"].item() for _ in range(6)]

    assert losses("bf16") == pytest.approx(losses("float32"), rel=0.02)


def test_a_gpu_splits_a_batch_only_if_its_memory_is_too_small(monkeypatch):
    def parts(megabytes, more=None):
        size = SimpleNamespace(total_memory=megabytes << 20)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: size)
        config = resolve("pretrained", settings, {"batch_size": 42}, more or {})
        return len(first_batch(config, 0).parts(tokens_at_once(config, torch.device("cuda"))))

    settings = settings_in("files")
    assert parts(1000) == 1 < parts(650) == parts(1300, {"hardware.gpu_share": 0.5}) < 42
    assert parts(1000, {"hardware.tokens_at_once": 400}) > 1


def test_cudnns_attention_is_off_for_a_pass_alone():
    with fast_products(tiny().model, torch.device("cuda")):
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("curriculum", ["ring", "codi-rows", "codi"])
def test_a_replay_reads_each_new_batch_and_rate_from_tensors_that_stay(curriculum, monkeypatch):
    """A stand-in for a graph: it takes the step again on the tensors that it was recorded with."""

    def recorded(self, batch):
        copy, losses = batch.mapped(torch.clone), {}
        graph = SimpleNamespace(replay=lambda: losses.update(self.step(copy)))
        return graph, list(capture._tensors(copy)), losses

    monkeypatch.setattr(capture.Captured, "_recorded", recorded)
    for name in ("Stream", "graph_pool_handle"):
        monkeypatch.setattr(torch.cuda, name, lambda: None)
    config = tiny({"curriculum": curriculum, "steps_per_epoch": 6})

    def losses(captures):
        state, _, block = step_parts(config, stage=0)
        if captures:
            for group, rate in state.optimizer._groups:
                group["lr"] = torch.tensor(rate)
        step = Stepper(state.objective(), state, capture=captures)
        batches = (slice(start, start + 8) for start in range(0, 48, 8))
        found = [step(block[b], 1 + b.start)["loss"].item() for b in batches]
        return found, step.captured and len(step.captured.graphs)

    (expected, _), (found, graphs) = losses(False), losses(True)
    assert (found, graphs) == (pytest.approx(expected, rel=1e-4), 1)
