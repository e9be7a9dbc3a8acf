"""A run in miniature, which shows what a config's code computes, or times its step."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lyot_ray.config.run_config import RunConfig
from lyot_ray.evaluation.evaluator import Evaluator
from lyot_ray.methods.batch import Batch
from lyot_ray.methods.predictions import Predictions
from lyot_ray.records import FLOPS, EpochRecord, Score
from lyot_ray.tasks.splits import Split
from lyot_ray.training.data import RunData
from lyot_ray.training.lr_factors import lr_factors
from lyot_ray.training.objective import LOSS, Losses
from lyot_ray.training.process import process_prepared, seed_generators
from lyot_ray.training.ranks import Ranks
from lyot_ray.training.state import RunState
from lyot_ray.training.step import Stepper
from lyot_ray.training.warmup import copying_warmup

ROWS = 4
LATER_STEP = 1100
"""What a schedule or a loss is told at the last stage, where the first has step 0."""
SLOW_STEP_SECONDS = 0.1
"""A step that takes longer is timed on part of its batch."""


class DryRun:
    """A step from random weights at the first stage, one at the last, and then the scoring."""

    def __init__(self, config: RunConfig, device: str = "cpu") -> None:
        warmup = config.warmup and config.warmup.model_copy(
            update={"max_steps": 1, "batch_size": 1}
        )
        small = {"batch_size": ROWS, "steps_per_epoch": 1, "warmup": warmup}
        self.config = config.model_copy(update=small).with_threads(1)
        self.data, self.device = RunData(self.config), device
        self.validation = self.data.split(Split.VALIDATION)
        with process_prepared(self.config):
            self.state = RunState.initial(self.config, device)
            if warmup:
                copying_warmup(self.state.model.backbone, self.config, Ranks(), lambda _: None)
            self.loss_names: set[str] = set()
            self.figures = dict(self._figures())

    def batch(self, stage: int) -> Batch:
        return next(self.data.blocks(1, stage))

    def losses(self, state: RunState, stage: int, step: int) -> Losses:
        seed_generators(step)
        losses: Losses = state.objective()(self.batch(stage).to(self.device), step)
        return losses

    def validation_loss(self, state: RunState) -> float:
        """The scored model's cross-entropy on a few validation tasks, over all their stages."""
        found = self.evaluator(ROWS).predict(state.ema)
        of_labels = np.concatenate([each.of_label for each in found], axis=1)
        return float(-np.log(of_labels.clip(min=1e-30)).mean())  # a large rate can leave zeros

    def after_an_epoch(self) -> RunState:
        """The state, with an epoch's record that has every score which a real one has."""
        state, evaluator = self.state, self.evaluator(ROWS)
        scores = {f"train/{name}": Score(1.0) for name in (*self.loss_names, "lr")}
        scores |= {FLOPS: Score(1.0)} | evaluator.scores(evaluator.predict(state.ema))
        return replace(state, history=[EpochRecord(1, 1, self.config.stage_after([]), scores)])

    def _figures(self) -> Iterator[tuple[str, float]]:
        config, state, weights = self.config, self.state, self.state.optimizer.parameters
        first, last = config.stage_after([]), config.layout.last_stage
        scored = _vector(state.ema.backbone.parameters())
        for which, stage, step in (("first", first, 0), ("last", last, LATER_STEP)):
            losses = self.losses(state, stage, step)
            self.loss_names.update(losses)
            (loss := losses[LOSS]).backward()
            yield f"loss at the {which} stage", loss.item()
            used = [each for each in weights if each.grad is not None]
            before, gradient = _vector(used), _vector(each.grad for each in used)
            yield f"gradient at the {which} stage", _dot(gradient, gradient) ** 0.5
            factor = next(lr_factors(config.schedule, step)) * config.optimizer.rate_factor(step)
            state.optimizer.set_rates(factor)
            state.optimizer.apply()
            state.update_ema()
            # Along the gradient, as Muon's updates have one size whichever way they point.
            yield f"update at the {which} stage", _dot(gradient, before.sub_(_vector(used)))
        scored -= _vector(state.ema.backbone.parameters())
        yield "move of the scored weights", _dot(scored, scored) ** 0.5
        yield "validation loss", self.validation_loss(state)
        # A model's own top tokens could turn on rounding, so the scores are of made-up ones.
        evaluator = self.evaluator(8 * ROWS)
        scores = evaluator.scores(list(map(_made_up_predictions, evaluator.batches)))
        yield "sum of scores", sum(score.value for score in scores.values())

    def evaluator(self, rows: int) -> Evaluator:
        """An evaluator of the deepest tasks, which have a score at every stage."""
        config, tasks, rng = self.config, self.validation, np.random.default_rng(0)
        deepest = tasks[tasks.hops.argsort(kind="stable")[-rows:]]
        return Evaluator(deepest, config.method, config.layout, rng, config.gate_rows)


def _made_up_predictions(batch: Batch) -> Predictions:
    rng, thoughts = np.random.default_rng(0), np.zeros(len(batch), np.int64)
    if not batch.valid.size:  # a large vocabulary's tokens aren't listed
        top = batch.label * (rng.random(batch.label.shape) < 0.95)
        sure = np.ones(top.shape)
        return Predictions(batch.valid * 1.0, top, sure[:, 0], top, sure, thoughts, top, thoughts)
    guesses = (rng.random(batch.valid.shape) + 0.1 * batch.valid) ** 16
    guesses /= guesses.sum(axis=2, keepdims=True)
    answer, confidence = guesses[:, -1:].argmax(axis=2), guesses[:, -1].max(axis=1)
    return Predictions.of(guesses, batch.label, answer, confidence, thoughts)


def _vector(tensors: Iterable[Any]) -> Tensor:
    return torch.cat([each.detach().flatten() for each in tensors])


def _dot(a: Tensor, b: Tensor) -> float:
    return (a * b).sum().item()  # over millions of weights, `dot` and `norm` round more


def step_seconds(config: RunConfig, device: str = "cpu") -> float:
    """The time of a step at the last stage, which is the slowest."""
    one_step = config.model_copy(update={"steps_per_epoch": 1})
    with process_prepared(config):
        state = RunState.initial(one_step, device, to_load=True)  # zeros take as long
        step = Stepper(state.objective(), state)
        batch = next(RunData(one_step).blocks(1, config.layout.last_stage)).to(device)

        def seconds(rows: int) -> float:
            started = time.perf_counter()
            step(batch[:rows])[LOSS].item()
            return time.perf_counter() - started

        whole = max(config.batch_size // config.workers, 1)
        if (few := min(seconds(ROWS) for _ in range(2))) < SLOW_STEP_SECONDS or whole <= 4 * ROWS:
            return min(seconds(whole) for _ in range(2))
        a_row = max(seconds(4 * ROWS) - few, 0) / (3 * ROWS)
        return few + a_row * (whole - ROWS)
