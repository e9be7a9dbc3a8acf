"""The training loop: a generator of epoch records."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import torch

from lyot_ray.evaluation.evaluator import Evaluator
from lyot_ray.evaluation.lens import lens_summary
from lyot_ray.evaluation.readouts import reader
from lyot_ray.model.inputs import Inputs
from lyot_ray.records import FLOPS, EpochRecord, Score
from lyot_ray.tasks.splits import Split
from lyot_ray.training.arithmetic import training_flops
from lyot_ray.training.data import RunData, Stream
from lyot_ray.training.lr_factors import lr_factors
from lyot_ray.training.process import seed_generators
from lyot_ray.training.ranks import Ranks
from lyot_ray.training.state import RunState
from lyot_ray.training.step import Stepper
from lyot_ray.training.warmup import copying_warmup


class DivergedError(ArithmeticError):
    """The loss stopped being a number."""


@dataclass(frozen=True)
class TestResult:
    scores: dict[str, Score]
    predictions: dict[str, Sequence[Any]]
    """The columns of that table."""


class Trainer:
    """Advances a `RunState`. `on_step` runs after every step, and may raise to abandon an epoch.

    It is told how far the run is, until an epoch can say that. `measure` gives the scores of the
    config's own metrics after an epoch.
    """

    def __init__(
        self,
        state: RunState,
        ranks: Ranks | None = None,
        on_step: Callable[[str], None] = lambda _: None,
        measure: Callable[[RunState], dict[str, Score]] = lambda _: {},
    ) -> None:
        self.state, self.config = state, state.config
        self.ranks, self.on_step, self.measure = ranks or Ranks(), on_step, measure
        self.data = RunData(state.config)

    def warm_up(self) -> None:
        """Do the warm-up, unless the config has none or the state is past it."""
        state = self.state
        if self.config.warmup and not state.warmup and not state.history:
            with self._timed():
                state.warmup = copying_warmup(state.stepped, self.config, self.ranks, self.on_step)
                self.ranks.broadcast_weights(state.stepped)
            state.scored.load_state_dict(state.stepped.state_dict())

    def epochs(self) -> Iterator[EpochRecord]:
        """Train for as long as the caller keeps asking. The state is whole at each yield."""
        state, config = self.state, self.config
        self.warm_up()
        with self._timed():
            validation = self.evaluator(Split.VALIDATION)
            objective = self.ranks.data_parallel(state.objective(), state.has_thought_weights)
            step = Stepper.fastest(objective, state)
            schedule = lr_factors(config.lr_schedule, state.steps)
        while True:
            with self._timed():
                epoch, stage = len(state.history) + 1, config.stage_after(state.history)
                scores = self._train_epoch(step, schedule, epoch, stage)
                if self.ranks.is_first:
                    scores |= self._validation_scores(validation)
                record = EpochRecord(epoch, state.steps + config.epoch_steps, stage, scores)
                if self.ranks.is_first and config.metrics:
                    scores |= self.measure(replace(state, history=[*state.history, record]))
                record = self.ranks.broadcast(record)
            state.history.append(record)
            yield state.history[-1]

    def test(self) -> TestResult:
        """Score the current weights on the test tasks."""
        with self._timed():
            evaluator = self.evaluator(Split.TEST)
            readings = evaluator.readings(
                read := reader(self.state.scored, self.state.scored_feedback)
            )
            scores = evaluator.answer_scores(readings, "test")
            scores |= {f"test/{k}": v for k, v in evaluator.stage_scores(readings).items()}
            scores |= evaluator.lens_scores(readings, read)
            return TestResult(scores, evaluator.predictions(readings))

    def evaluator(self, split: Split) -> Evaluator:
        config, rng = self.config, Stream.EVALUATION.rng(self.config.seed, split)
        tasks = self.data.split(split)
        return Evaluator(tasks, config.curriculum, config.layout, rng, config.gate_rows)

    def _validation_scores(self, validation: Evaluator) -> dict[str, Score]:
        read = reader(self.state.scored, self.state.scored_feedback)
        readings = validation.readings(read)
        return validation.scores(readings) | lens_summary(validation.lens_scores(readings, read))

    def _train_epoch(
        self, step: Stepper, schedule: Iterator[float], epoch: int, stage: int
    ) -> dict[str, Score]:
        state, config, device = self.state, self.config, self.state.stepped.device
        moved = bool(state.history) and state.history[-1].stage != stage
        if config.reset_optimizer == "epoch" or (config.reset_optimizer == "stage" and moved):
            state.updater.reset()
        dropout = Stream.DROPOUT.rng(config.seed, epoch, self.ranks.rank)
        seed_generators(int(dropout.integers(1 << 62)))

        is_last = stage == config.layout.last_stage
        decayed_steps, total = state.steps_at_last_stage(), torch.zeros((), device=device)
        arithmetic, steps = 0, count(state.steps)
        for batch, stage_weights in self.data.blocks(epoch, stage):
            inputs, weights = Inputs.of(batch, device), torch.from_numpy(stage_weights).to(device)
            arithmetic += training_flops(state, inputs)
            for start in range(0, len(batch), config.batch_size):
                rows = self.ranks.share(start, config.batch_size)
                factor = next(schedule) * config.optimizer.rate_factor(decayed_steps)
                total += step(inputs[rows], weights[rows], factor, number := next(steps))
                decayed_steps += is_last
                first_epoch = f"its first epoch: step {number + 1}/{config.epoch_steps}"
                self.on_step("" if state.history else first_epoch)

        loss = self.ranks.mean(total) / config.epoch_steps
        if not math.isfinite(loss):
            raise DivergedError(f"the loss became {loss} in epoch {epoch}")
        return {
            "train/loss": Score(loss, config.epoch_steps * config.batch_size),
            "train/lr": Score(config.optimizer.lr * factor),
            FLOPS: Score(float(arithmetic)),
        }

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.state.train_seconds += time.perf_counter() - started
