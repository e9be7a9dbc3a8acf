"""Products that go through oneDNN, or from bf16 through float32, give what torch's own do."""

import pytest
import torch
from gradient_cases import config_of
from helpers import first_batch
from tiny_text import settings_in

from lyot_ray.config.resolve import resolve
from lyot_ray.evaluation.predicting import predict
from lyot_ray.model import products
from lyot_ray.model.config import ModelConfig
from lyot_ray.model.products import Products, emulates_bf16, prefers_onednn
from lyot_ray.training.arithmetic import flops
from lyot_ray.training.dry_run import DryRun
from lyot_ray.training.state import RunState
from lyot_ray.training.step import Stepper


def test_a_step_in_bf16_has_the_same_loss_and_gradients():
    own = {"curriculum": "codi", "curriculum.thoughts": 2, "model.lora.frozen": "bf16"}
    state = RunState.initial(config := resolve("pretrained", settings_in("files"), own))
    state.model.eval()

    def step():
        loss = state.objective()(first_batch(config, 0))["loss"]
        gradients = torch.autograd.grad(loss, state.optimizer.parameters)
        return loss.item(), torch.cat([each.flatten() for each in gradients])

    loss, gradient = step()
    with Products(widens_bf16=True):
        our_loss, ours = step()
    assert our_loss == pytest.approx(loss, rel=2e-3)
    assert (ours - gradient).norm() < 0.03 * gradient.norm()


@pytest.mark.parametrize(
    ("features", "expected"), [({"avx2": True}, True), ({"amx_bf16": True}, False)]
)
def test_only_a_processor_without_the_instructions_goes_round_them(features, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert emulates_bf16(ModelConfig(), torch.device("cpu"), is_autocast=True) == expected
    assert not emulates_bf16(ModelConfig(), torch.device("cpu"), is_autocast=False)


ZEN_4 = {"cpu_name": "AMD EPYC 9654", "avx512_f": True, "avx512_bf16": True}


@pytest.mark.parametrize(
    ("features", "width", "expected"),
    [
        (ZEN_4, 768, True),
        (ZEN_4, 64, False),
        (ZEN_4 | {"avx512_f": False}, 768, False),
        (ZEN_4 | {"cpu_name": "Intel Xeon Platinum 8480"}, 768, False),
    ],
)
def test_onednn_is_chosen_by_the_processors_features(features, width, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert prefers_onednn(ModelConfig(n_embd=width), torch.device("cpu")) == expected


@pytest.mark.parametrize(
    ("has_bf16", "is_autocast", "expected"),
    [(True, False, True), (True, True, False), (False, True, True)],
)
def test_a_step_in_real_bf16_leaves_torch_alone(has_bf16, is_autocast, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: ZEN_4 | {"avx512_bf16": has_bf16})
    context = products.fast_products(ModelConfig(), torch.device("cpu"), is_autocast=is_autocast)
    assert isinstance(context, Products) == expected


@pytest.fixture
def to_onednn(monkeypatch):
    """Calling it sends even a tiny model's products there, and returns the list of those."""

    def start():
        calls, linear = [], products.ONEDNN_LINEAR
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: ZEN_4)
        for name in ("WIDE_FROM", "LARGE_FROM_ROWS", "LARGE_FROM_TERMS"):
            monkeypatch.setattr(products, name, 1)
        monkeypatch.setattr(products, "ONEDNN_LINEAR", lambda *a: calls.append(1) or linear(*a))
        return calls

    return start


@pytest.mark.parametrize("case", ["ring, tuned", "replace, plain", "replace, packed", "lora"])
def test_each_back_end_trains_and_scores_through_onednn(case, to_onednn):
    own = {"curriculum": "codi", "curriculum.thoughts": 2, "precision": "float32"}
    config = resolve("pretrained", settings_in("files"), own) if case == "lora" else config_of(case)
    prompts = DryRun(config).evaluator(4).batches[-1]

    def step():
        state = RunState.initial(config)
        state.optimizer.apply = lambda: None
        torch.manual_seed(0)
        Stepper(state.objective(), state)(first_batch(config, config.layout.last_stage))
        return state, [each.grad for each in state.optimizer.parameters]

    state, expected = step()
    answers = predict(state.model, prompts)
    calls = to_onednn()
    (_, found), in_a_step = step(), len(calls)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5)
    assert predict(state.model, prompts).confidence == pytest.approx(answers.confidence, rel=1e-3)
    assert 0 < in_a_step < len(calls)
    torch.testing.assert_close(step()[1], found, rtol=0, atol=0)

    calls.clear()
    _ = torch.ones(9, 9) @ torch.ones(9, 9)
    assert not calls


def test_onednn_takes_any_layout_and_is_counted(to_onednn):
    left, right = torch.randn(2, 12, 20)[..., ::2], torch.randn(10, 14)[:, 3:10]
    cases = [
        lambda: left @ right,
        lambda: torch.addmm(right[0], left[0], right),
        lambda: torch.addmm(left[1, :, :7], left[0], right),
        lambda: torch.addmm(left[1, :, :1], left[0], right, alpha=2),
        lambda: torch.nn.functional.linear(left, right.T, right[1]),
        lambda: left[0].double() @ right.double(),
    ]
    expected, counts, _ = [each() for each in cases], list(map(flops, cases)), to_onednn()

    def through_onednn(case):
        with Products(uses_onednn=True):
            return case()

    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            torch.testing.assert_close(list(map(through_onednn, cases)), expected)
    assert [flops(lambda case=case: through_onednn(case)) for case in cases] == counts
