"""A batch that is rounded up for a CUDA graph trains as it would, and only its shapes matter."""

import pytest
import torch
from tiny_text import settings_in
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from lyot_ray.config.resolve import resolve
from lyot_ray.training.capture import _shape, can_capture
from lyot_ray.training.data import RunData
from lyot_ray.training.state import RunState
from lyot_ray.training.static import rounded_up, static

METHODS = ["replace", "text", "pause", "codi-rows", "codi", "pccot"]
PLAIN = {"model.dropout": 0, "precision": "float32", "uniform_prob": 0.5, "batch_size": 14}


def state_and_batches(method, architecture="gpt2"):
    settings = settings_in("files", architecture, positions=160)
    config = resolve("pretrained", settings, {"curriculum": method}, PLAIN)
    assert can_capture(config)
    stage = min(config.layout.last_stage, 2)
    batches = [batch for epoch in range(4) for batch in RunData(config).blocks(epoch, stage)]
    return RunState.initial(config), batches


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
@pytest.mark.parametrize("method", METHODS)
def test_it_has_the_same_losses_and_gradients(method, architecture, monkeypatch):
    state, batches = state_and_batches(method, architecture)
    with torch.no_grad():
        for each in state.model.eval().double().parameters():
            each += 0.05 * torch.randn_like(each)

    def step(batch):
        losses = state.objective()(batch)
        return losses, torch.autograd.grad(losses["loss"], state.optimizer.parameters)

    expected, rounded = step(batch := batches[0].to("cpu")), static(batch)
    assert sum(rounded.most_real) > batch.lengths.sum()
    monkeypatch.setattr(torch.Tensor, "is_cpu", property(lambda _: False))  # as on a GPU
    torch.testing.assert_close(step(rounded), expected, rtol=1e-5, atol=1e-6)


class Trace(TorchDispatchMode):
    """Each operation, with its arguments' shapes and numbers, which is all that a graph keeps."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        assert all(each.is_meta or not each.ndim for each in tensors), func
        self.calls.append((func, tree_map_only(torch.Tensor, torch.Tensor.size, (args, kwargs))))
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("method", ["replace", "codi", "pccot"])
def test_other_rows_of_the_same_rounded_shape_take_the_same_operations(method):
    state, batches = state_and_batches(method)
    state.model.backend(batches[0].to("cpu"))
    state.model.to("meta")
    by_shape = {}
    for batch in batches:
        rounded = static(batch.to("meta"))
        by_shape.setdefault(_shape(rounded), []).append(rounded)
    assert len(by_shape) < len(batches) / 2
    traces = []
    for batch in max(by_shape.values(), key=len)[:2]:
        state.model.zero_grad()
        with Trace() as trace:
            state.objective()(batch)["loss"].backward()
        traces.append(trace.calls)
    assert traces[0] == traces[1]


@pytest.mark.parametrize("method", ["sim-cot", "colar"])
def test_a_method_that_works_on_the_host_isnt_captured(method):
    settings = settings_in("files", positions=256)
    assert not can_capture(resolve("pretrained", settings, {"curriculum": method}))


def test_lengths_are_rounded_up_by_less_than_a_half():
    assert sorted({rounded_up(n) for n in range(50)}) == [
        0,
        1,
        2,
        3,
        4,
        6,
        8,
        12,
        16,
        24,
        32,
        48,
        64,
    ]
    assert all(n <= rounded_up(n) < 1.5 * n for n in range(1, 5000))
