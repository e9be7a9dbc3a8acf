"""Each method's step on the `meta` device, where any wait for a value or mix of devices raises."""

import pytest
import tiny_text
import torch
from gradient_cases import CASES, config_of
from helpers import first_batch
from manual_methods import SOURCES, manuals_method
from tiny_text import settings_in
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from word_tasks import SMALL, Ragged

from lyot_ray import Method
from lyot_ray.bench.dispatches import Dispatches, dispatches
from lyot_ray.config.resolve import resolve
from lyot_ray.settings import is_ours
from lyot_ray.training.data import RunData
from lyot_ray.training.state import RunState
from lyot_ray.training.step import Stepper

# transformers' own forward looks at its mask, unless it is told that it is being traced.
ON_OUR_BACK_ENDS = [case for case in CASES if not case.endswith((", plain", ", narrow"))]


NEWER = ["codi", "pccot", "sim-cot", "colar"]


class OneDevice(TorchDispatchMode):
    """Raises for an operation on tensors of two devices. Scalars and copies are no mix."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        assert len({each.device.type for each in tensors if each.ndim}) < 2, func
        return func(*args, **(kwargs or {}))


def step_on_meta(config, monkeypatch):
    if not config.model.pretrained:
        monkeypatch.setattr("transformers.masking_utils.is_tracing", lambda *_: True)
    state = RunState.initial(config.model_copy(update={"weight_average": None}))
    state.model.to("meta")
    state.optimizer.apply = lambda: None  # the fused optimizers have no kernels there
    batch = first_batch(config, config.layout.last_stage, "meta")
    with OneDevice(), Dispatches().counting() as counted:
        losses = Stepper(state.objective(), state)(batch)
    assert not +counted.waits
    assert losses["loss"].is_meta
    assert state.model.backbone.trained_parameters()[-1].grad.is_meta


@pytest.mark.parametrize("case", [*ON_OUR_BACK_ENDS, "ring, narrow", "replace, plain"])
def test_a_built_in_method(case, monkeypatch):
    step_on_meta(config_of(case), monkeypatch)


def test_every_built_in_method_is_among_those_cases():
    kinds = [*Method.choices.values(), *Method.replaced_classes]
    expected = {kind.name for kind in kinds if is_ours(kind) and not kind.reads_values}
    assert {config_of(case).curriculum.name for case in ON_OUR_BACK_ENDS} == expected - {*NEWER}


@pytest.mark.parametrize("name", NEWER)
def test_a_method_of_the_field_with_its_adapters(name, monkeypatch):
    own = {"curriculum": name, "curriculum.thoughts": 2, "precision": "float32"}
    step_on_meta(resolve("pretrained", settings_in("files", positions=160), own), monkeypatch)


@pytest.mark.parametrize("on_text", [False, True], ids=["words", "text"])
@pytest.mark.parametrize("name", SOURCES)
def test_the_manuals_methods_wait_only_if_they_say_so(name, on_text, monkeypatch):
    own = {"curriculum": manuals_method(name), "hardware.tokens_at_once": 200}
    if on_text:
        config = resolve("pretrained", settings_in("files"), own)
    else:
        config = resolve("scratch", SMALL, {"task": Ragged()}, own)
    if config.method.reads_values:
        with pytest.raises((RuntimeError, NotImplementedError)):
            step_on_meta(config, monkeypatch)
    else:
        step_on_meta(config, monkeypatch)


def test_a_copy_that_the_host_waits_for_is_counted():
    values = torch.ones(3, device="meta")
    with Dispatches().counting() as counted:
        _ = values[[0, 1]], torch.ones(2).to("meta"), torch.ones(2).to("meta", non_blocking=True)
        _ = torch.tensor([1], device="meta"), values[1:]
    assert counted.waits.total() == 3


@pytest.mark.slow
@pytest.mark.parametrize(("method", "most"), [("replace", 6000), ("codi", 10_000)])
def test_twelve_layers_take_so_many_operations(method, most, monkeypatch):
    monkeypatch.setitem(tiny_text.SIZES, "gpt2", tiny_text.SIZES["gpt2"] | {"n_layer": 12})
    config = resolve("pretrained", settings_in("files"), {"curriculum": method})
    batch = next(RunData(config).blocks(1, min(config.layout.last_stage, 3)))
    assert batch.to("cpu").thoughts == 6
    assert most / 2 < dispatches(config, batch).operations.total() <= most
