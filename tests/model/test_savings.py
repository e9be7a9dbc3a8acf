"""What saves a step time or memory, and must leave its results alone."""

from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from gradient_cases import config_of
from helpers import first_batch
from tiny_text import settings_in
from torch.utils._python_dispatch import TorchDispatchMode

from lyot_ray import Method
from lyot_ray.config.resolve import resolve
from lyot_ray.evaluation.predicting import alike_in_length
from lyot_ray.model import head, some_rows, tuned
from lyot_ray.model.config import ModelConfig
from lyot_ray.model.dropout import cheap_dropout
from lyot_ray.model.linear import Linear
from lyot_ray.training.state import RunState

CODI = {"curriculum": "codi", "curriculum.thoughts": 3, "model.lora.r": 5}


def on_text(*layers):
    return RunState.initial(resolve("pretrained", settings_in("files", positions=160), *layers))


def step_of(state, objective=None):
    """The loss, and all gradients as one vector."""
    torch.manual_seed(0)
    config = state.config
    loss = (objective or state.objective())(first_batch(config, min(config.layout.last_stage, 2)))[
        "loss"
    ]
    gradients = torch.autograd.grad(loss, state.optimizer.parameters, materialize_grads=True)
    return loss, torch.cat([each.flatten() for each in gradients])


class Watch(TorchDispatchMode):
    """Notes which memory is cast to bf16, and the shapes of all results."""

    def __init__(self):
        super().__init__()
        self.casts, self.shapes = Counter(), []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func is torch.ops.aten._to_copy.default and result.dtype == torch.bfloat16:
            self.casts[args[0].data_ptr()] += 1
        self.shapes.append(tuple(getattr(result, "shape", ())))
        return result


@pytest.mark.parametrize("case", ["ring, tuned", "replace, packed"])
def test_bf16_casts_no_weight_for_each_pass(case, monkeypatch):
    monkeypatch.setattr(tuned, "REUSE_FROM_VALUES", 1)
    state = RunState.initial(config_of(case).model_copy(update={"precision": "bf16"}))
    with Watch() as watch:
        step_of(state)
    last_block = state.model.causal_lm.transformer.h[-1]
    assert watch.casts[last_block.mlp.c_fc.weight.data_ptr()] == 1


def test_a_frozen_weight_stays_cast_until_it_changes():
    state = on_text(CODI)
    before, _ = step_of(state, objective := state.objective())
    with Watch() as watch:
        step_of(state, objective)
    frozen = [each for each in state.model.parameters() if not each.requires_grad]
    assert not any(watch.casts[each.data_ptr()] for each in frozen)
    state.model.causal_lm.transformer.h[0].mlp.c_fc.base_layer.weight.mul_(8)
    assert before != step_of(state, objective)[0] == step_of(state)[0]


def with_own_loss(loss, precision):
    """A run with adapters, whose method has that function as its `loss`."""
    state = on_text({"curriculum": "codi", "model.dropout": 0, "precision": precision})
    own = {"name": "own-loss-on-the-head", "loss": loss, "__module__": __name__}
    state.model.method = type(Method)("Own", (Method,), own)()
    state.model.eval()
    return state


def hooked(model):
    return model.causal_lm.lm_head.register_forward_hook(lambda _, __, logits: 3 * logits)


def edited(model):
    model.causal_lm.lm_head.weight.data.mul_(2)
    model.causal_lm.transformer.h[0].mlp.c_fc.base_layer.weight.data.mul_(3)
    return nullcontext()


@pytest.mark.parametrize("change", [hooked, edited, lambda _: torch.autocast("cpu", enabled=False)])
def test_bf16_follows_what_a_users_loss_does_to_the_model(change):
    def loss(self, model, batch, step=0):
        with change(model):
            return model.text_loss(model.think(batch), batch.answer)

    def two_losses(precision):
        objective = (state := with_own_loss(loss, precision)).objective()
        return [step_of(state, objective)[0].item() for _ in range(2)]

    assert two_losses("bf16") == pytest.approx(two_losses("float32"), rel=0.01)


@pytest.mark.parametrize("is_hook", [False, True], ids=["a head that draws", "a passing hook"])
def test_a_users_head_gets_all_labels_at_once(is_hook, monkeypatch):
    def loss(self, model, batch, step=0):
        states = model.think(batch).states_before(batch.answer)
        if is_hook:
            with hooked(model):
                return model.token_losses(states, batch.answer).mean()
        return model.token_losses(
            states, batch.answer, lambda some: model.logits(torch.dropout(some, 0.5, True))
        ).mean()

    expected = step_of(state := with_own_loss(loss, "float32"))
    monkeypatch.setattr(head, "LOGITS_AT_ONCE", 7 * len(state.model.vocabulary))
    torch.testing.assert_close(step_of(state), expected)


@pytest.mark.parametrize("method", [{"curriculum": "text"}, {"curriculum": "pccot"}], ids=str)
def test_the_head_in_bf16_bears_logits_that_lie_far_from_zero(method):
    def step(precision):
        state = on_text(method, {"precision": precision})
        causal_lm = state.model.eval().causal_lm
        with torch.no_grad():  # as in GPT-2, where all are near -100
            causal_lm.lm_head.weight[:, 0] = -1
            causal_lm.transformer.ln_f.bias[0] = 100
        with Watch() as watch:
            return *step_of(state), watch.casts.total()

    (loss, gradient, _), (rounded_loss, rounded_gradient, casts) = step("float32"), step("bf16")
    assert casts
    assert rounded_loss.item() == pytest.approx(loss.item(), rel=2e-3)
    assert torch.cosine_similarity(gradient, rounded_gradient, dim=0) > 0.995


@pytest.mark.parametrize("method", [{"curriculum": "text"}, CODI], ids=["text", "codi"])
def test_the_loss_holds_only_some_labels_logits_at_a_time(method, monkeypatch):
    state = on_text(method, {"precision": "float32"})
    expected, tokens = step_of(state), len(state.model.vocabulary)
    monkeypatch.setattr(head, "LOGITS_AT_ONCE", 7 * tokens)
    with Watch() as watch:
        torch.testing.assert_close(step_of(state), expected)
    of_head = {shape[0] for shape in watch.shapes if shape[1:] == (tokens,)}
    assert max(of_head - {state.model.width}) == 7


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_cheap_masks_are_fair_independent_and_seeded(rate):
    values = torch.ones(999, 1001, requires_grad=True)
    torch.manual_seed(0)
    first, second = cheap_dropout(values, rate), cheap_dropout(values, rate)
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-4)
    assert (first == 0).float().mean().item() == pytest.approx(rate, abs=0.002)
    for other in (second, first.roll(1), first.roll(4)):
        assert ((first == 0) & (other == 0)).float().mean() == pytest.approx(rate**2, abs=0.002)
    assert torch.autograd.grad(first.sum(), values)[0].equal(first)
    torch.manual_seed(0)
    assert cheap_dropout(values, rate).equal(first)


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_loss_may_take_a_gradient_of_its_own_through_shared_weights(create_graph):
    layer = torch.nn.Linear(4, 4).double()
    inputs = torch.randn(3, 4, dtype=torch.float64, requires_grad=True)

    def gradients(linear):
        loss = linear(linear(inputs).tanh()).square().sum()
        (own,) = torch.autograd.grad(loss, inputs, retain_graph=True, create_graph=create_graph)
        return torch.autograd.grad(loss + own.square().sum(), [inputs, *layer.parameters()])

    torch.testing.assert_close(gradients(Linear.of(layer)), gradients(layer))


def test_adapters_that_are_switched_off_add_nothing_and_layers_keep_their_forwards():
    state = on_text(CODI, {"precision": "float32"})
    model, batch = state.model.eval(), first_batch(state.config, 0)
    untrained = model.start(batch).state
    adapted = [each for each in model.modules() if hasattr(each, "lora_B")]
    for layer in adapted:
        torch.nn.init.normal_(layer.lora_B["default"].weight)
    assert not torch.allclose(model.start(batch).state, untrained)
    for layer in adapted:
        layer.enable_adapters(False)
    torch.testing.assert_close(model.start(batch).state, untrained)
    assert not any("forward" in vars(each) for each in model.modules())


def test_rows_that_have_ended_are_dropped_and_the_others_write_the_same(monkeypatch):
    state = on_text({"curriculum": "text", "model.max_new_tokens": 12})
    model, batch = state.model.double().eval(), first_batch(state.config, 0).cut(1)
    with torch.no_grad():  # so that each token may well be the last
        model.causal_lm.transformer.ln_f.bias += 14 * model.embed(
            torch.tensor(model.token("<eos>"))
        )

    def written():
        found = model.start(batch).fork(3).generate(12, temperature=1.0)
        gradients = torch.autograd.grad(found.log_probs.sum(), state.optimizer.parameters)
        return found.tokens, found.log_probs, found.confidence, found.passes, gradients

    with Watch() as watch:
        found = written()
    assert len({shape[0] for shape in watch.shapes if len(shape) == 4}) > 3
    monkeypatch.setattr(some_rows, "WORTH_A_COPY", 0)
    torch.testing.assert_close(found, written())


def test_a_few_rows_of_text_run_together_whatever_their_lengths():
    def sizes(lengths):
        return [len(each) for each in alike_in_length(np.array(lengths), True, ModelConfig())]

    assert sizes([30, 150, 70, 40] * 4) == [16]
    assert sizes([10] * 120 + [300]) == [120, 1]
