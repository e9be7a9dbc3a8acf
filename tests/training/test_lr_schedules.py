"""Rate schedules, as settings and in the trainer."""

import math
from itertools import islice

import pytest
from helpers import tiny

from lyot_ray import InputError
from lyot_ray.training.loop import Trainer
from lyot_ray.training.lr_factors import lr_factors
from lyot_ray.training.state import RunState

COSINE = {"name": "cosine", "start": 2, "steps": 4, "final": 0.2}
FALL = [0.6 + 0.4 * math.cos(math.pi * step / 4) for step in range(5)]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("constant", [1, 1, 1]),
        ({"name": "constant", "warmup_steps": 3}, [0.25, 0.5, 0.75, 1, 1]),
        (COSINE, [1, 1, *FALL, 0.2, 0.2, 0.2]),  # torch's own would rise again
        ({"name": "step", "milestones": [2, 3], "gamma": 0.5}, [1, 1, 0.5, 0.25, 0.25]),
        ({"name": "step", "milestones": [1], "warmup_steps": 3}, [0.25, 0.05, 0.075, 0.1]),
    ],
    ids=str,
)
def test_each_form_and_its_resume(schedule, expected):
    schedule = tiny({"lr_schedule": schedule}).lr_schedule
    whole = list(islice(lr_factors(schedule), len(expected)))
    assert whole == pytest.approx(expected)
    assert list(islice(lr_factors(schedule, 2), len(expected) - 2)) == whole[2:]


@pytest.mark.parametrize("other", [{}, {"staging": "none"}, {"max_epochs": 3}], ids=str)
def test_every_rate_follows_the_step_alone(other):
    config = tiny({"lr_schedule": COSINE, "optimizer.decay_steps": None}, other)
    state = RunState.initial(config)
    rates = [record.scores["train/lr"].value for record in islice(Trainer(state).epochs(), 3)]
    assert rates == pytest.approx([config.optimizer.lr * f for f in (1, FALL[3], 0.2)])
    muon = state.optimizer.optimizers[0].param_groups[0]
    assert muon["lr"] == pytest.approx(0.2 * config.optimizer.matrix_lr)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lr_schedule": "cosin"}, "did you mean 'cosine'"),
        ({"lr_schedule": "cosine"}, "lr_schedule.steps must be set"),
        ({"lr_schedule.warmup_steps": 5}, "one of: constant, cosine, step"),
        ({"lr_schedule": {"name": "step", "milestones": [0]}}, "greater than 0"),
    ],
)
def test_a_bad_schedule_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        tiny(settings)
