"""Writes this folder's gradients. Run it with the release, and never with later code:

git worktree add ../release 0fc571b && cd ../release
PYTHONPATH=$PWD:$OLDPWD/tests/support python $OLDPWD/tests/released/gradients/record.py
"""

import json
from pathlib import Path

import torch
from gradient_cases import CASES, config_of, summary

from lyot_ray.model.inputs import Inputs
from lyot_ray.training.data import RunData
from lyot_ray.training.state import RunState


def recorded(case):
    state = RunState.initial(config := config_of(case))
    state.load_starting_weights(None)
    objective = state.objective().double()
    batch, weights = next(RunData(config).blocks(1, config.layout.last_stage))
    torch.manual_seed(0)
    return summary(objective(Inputs.of(batch), torch.from_numpy(weights)), state.updater.parameters)


lines = (f"{json.dumps(case)}: {json.dumps(recorded(case))}" for case in CASES)
Path(__file__).with_name("gradients.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
