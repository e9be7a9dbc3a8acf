"""A run in miniature, which finds an error in a user's class or a device, or times its step."""

import time
from dataclasses import replace

import numpy as np
import torch

from lyot_ray.config.run_config import RunConfig
from lyot_ray.evaluation.evaluator import Evaluator
from lyot_ray.evaluation.readouts import reader
from lyot_ray.model.inputs import Inputs
from lyot_ray.records import FLOPS, EpochRecord, Score
from lyot_ray.tasks.splits import Split
from lyot_ray.training.arithmetic import training_flops
from lyot_ray.training.data import RunData
from lyot_ray.training.process import callers_settings_kept, prepare_process
from lyot_ray.training.state import RunState
from lyot_ray.training.step import Stepper

ROWS = 4
SLOW_STEP_SECONDS = 0.1
"""A step that takes longer is timed on part of its batch."""


def rehearse(config: RunConfig, device: str = "cpu") -> RunState:
    """A step at the first stage and at the last, some scores, and the staging rule's choice."""
    small = config.model_copy(update={"batch_size": ROWS, "steps_per_epoch": 1})
    with callers_settings_kept():
        torch.set_num_threads(1)
        state, data = RunState.initial(small, device), RunData(small)
        step, first = Stepper(state.objective(), state.updater), small.stage_after([])
        for stage in dict.fromkeys([first, small.layout.last_stage]):
            batch, weights = next(data.blocks(1, stage))
            loss = step(Inputs.of(batch, device), torch.from_numpy(weights).to(device))

        # The deepest tasks have a score at every stage, so the rule finds all that it would.
        tasks, rng = data.split(Split.VALIDATION), np.random.default_rng(0)
        deepest = tasks[tasks.depth.argsort()[-ROWS:]]
        evaluator = Evaluator(deepest, small.curriculum, small.layout, rng, config.gate_rows)
        scores = {"train/loss": Score(loss.item()), "train/lr": Score(config.optimizer.lr)}
        scores[FLOPS] = Score(training_flops(state, Inputs.of(batch, device)))
        scores |= evaluator.scores(
            evaluator.probabilities(reader(state.scored, state.scored_feedback))
        )
    history = [EpochRecord(1, config.epoch_steps, first, scores)]
    config.stage_after(history)
    return replace(state, config=config, history=history)


def step_seconds(config: RunConfig, device: str = "cpu") -> float:
    """A step at the last stage, which is the slowest."""
    one_step = config.model_copy(update={"steps_per_epoch": 1})
    with callers_settings_kept():
        prepare_process(config)
        state = RunState.initial(one_step, device)
        step = Stepper(state.objective(), state.updater)
        batch, stage_weights = next(RunData(one_step).blocks(1, config.layout.last_stage))
        inputs, weights = Inputs.of(batch, device), torch.from_numpy(stage_weights).to(device)

        def seconds(rows: int) -> float:
            started = time.perf_counter()
            step(inputs[:rows], weights[:rows]).item()
            return time.perf_counter() - started

        whole = max(config.batch_size // config.workers, 1)
        if (few := min(seconds(ROWS) for _ in range(2))) < SLOW_STEP_SECONDS or whole <= 4 * ROWS:
            return min(seconds(whole) for _ in range(2))
        a_row = max(seconds(4 * ROWS) - few, 0) / (3 * ROWS)
        return few + a_row * (whole - ROWS)
