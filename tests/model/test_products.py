"""bf16 products through float32 give what torch's own do."""

import pytest
import torch
from helpers import first_batch
from tiny_text import settings_in

from lyot_ray.config.resolve import resolve
from lyot_ray.model.config import ModelConfig
from lyot_ray.model.products import InFloat32, emulates_bf16
from lyot_ray.training.state import RunState


def test_a_step_in_bf16_has_the_same_loss_and_gradients():
    own = {"curriculum": "codi", "curriculum.thoughts": 2, "model.lora.frozen": "bf16"}
    state = RunState.initial(config := resolve("pretrained", settings_in("files"), own))
    state.model.eval()

    def step():
        loss = state.objective()(first_batch(config, 0))["loss"]
        gradients = torch.autograd.grad(loss, state.optimizer.parameters)
        return loss.item(), torch.cat([each.flatten() for each in gradients])

    loss, gradient = step()
    with InFloat32():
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
