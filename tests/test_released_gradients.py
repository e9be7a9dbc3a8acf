"""Each method on each back end has its release's loss and gradients, under the same dropout."""

import json
from pathlib import Path

import pytest
import torch
from gradient_cases import CASES, config_of, summary

from lyot_ray.training.data import RunData
from lyot_ray.training.state import RunState

RELEASED = json.loads((Path(__file__).parent / "released/gradients/gradients.json").read_text())


@pytest.mark.parametrize("case", CASES)
def test_the_loss_and_gradients_are_the_released_ones(case):
    state = RunState.initial(config := config_of(case))
    state.load_starting_weights(None)
    objective = state.objective().double()
    batch = next(RunData(config).blocks(1, config.layout.last_stage))
    torch.manual_seed(0)
    loss = objective(batch.to("cpu"))["loss"]
    found = summary(loss, state.optimizer.parameters)
    # The first weights are drawn in float32, whose last bit may differ between processors.
    assert found == pytest.approx(RELEASED[case], rel=1e-3, abs=1e-4)
