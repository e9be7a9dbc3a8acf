"""The same training step in several ways, on the same weights and the same batch."""

from dataclasses import dataclass

import torch

from lyot_ray.bench.measure import Work, peak_bytes
from lyot_ray.config.run_config import RunConfig
from lyot_ray.training.data import RunData
from lyot_ray.training.process import prepare_process
from lyot_ray.training.state import RunState
from lyot_ray.training.step import Stepper

TUNED, EAGER, BASELINE, FUSED = "tuned", "eager", "baseline", "fused"
"""`eager` is `tuned` with no graph. `fused` is the baseline with torch's one-kernel GELU."""
SAME_PRODUCTS = "baseline with our products"
BASELINES = BASELINE, FUSED, SAME_PRODUCTS


def initial_state(name: str, config: RunConfig, device: str) -> RunState:
    prepare_process(config)
    if name in BASELINES:  # transformers' own forward has no such truncation
        config = config.model_copy(update={"backprop_passes": None})
    state = RunState.initial(config, device)
    if name in BASELINES:
        state.model.backbone.takes_shortcuts = False
    if name == FUSED:
        for block in state.model.causal_lm.transformer.h:
            block.mlp.act = torch.nn.GELU(approximate="tanh")
    return state


@dataclass(frozen=True)
class Step:
    """A whole step at the last stage: forward, backward and the optimizer."""

    state: RunState
    run: Work

    @classmethod
    def of(cls, name: str, config: RunConfig, device: str = "cpu") -> "Step":
        state = initial_state(name, config, device)
        one_batch = config.model_copy(update={"steps_per_epoch": 1})
        batch = next(RunData(one_batch).blocks(1, config.layout.last_stage)).to(device)
        stepper = (Stepper.fastest if name == TUNED else Stepper)(state.objective(), state)
        stepper.has_fast_products = name not in (BASELINE, FUSED)
        return cls(state, lambda: stepper(batch))

    def peak_bytes(self) -> float:
        """The peak, with the weights and the optimizer's state. It also takes an untimed step."""
        peak = peak_bytes(self.run)
        held = [*self.state.optimizer.parameters, *self.state.optimizer.tensors().values()]
        return peak + sum(tensor.nbytes for tensor in held)
