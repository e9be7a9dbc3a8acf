"""The training loop: a generator of epoch records."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from lyot_ray.evaluation.evaluator import Evaluator
from lyot_ray.evaluation.lens import lens_summary
from lyot_ray.records import FLOPS, INIT_EPOCH, UNKNOWN_START, EpochRecord, Score
from lyot_ray.tasks.splits import LeftOut, Split
from lyot_ray.training.arithmetic import Arithmetic
from lyot_ray.training.data import RunData, Stream
from lyot_ray.training.lr_factors import lr_factors
from lyot_ray.training.objective import LOSS
from lyot_ray.training.process import seed_generators
from lyot_ray.training.ranks import Ranks
from lyot_ray.training.seen import Seen, held_out
from lyot_ray.training.state import Partway, RunState
from lyot_ray.training.step import Stepper, add_losses
from lyot_ray.training.testing import TestResult, scored_benchmarks
from lyot_ray.training.warmup import copying_warmup


class DivergedError(ArithmeticError):
    """The loss stopped being a number."""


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
        self.data, self._epoch_steps = RunData(state.config), state.config.epoch_steps
        self._inherited: dict[Split, Seen] = {}
        """Which of a split's questions an ancestor trained on."""

    def warm_up(self) -> None:
        """Do the warm-up, unless the config has none or the state is past it."""
        state = self.state
        if self.config.warmup and not state.warmup and not state.history:
            with self._timed():
                backbone = state.model.backbone
                state.warmup = copying_warmup(backbone, self.config, self.ranks, self.on_step)
                self.ranks.broadcast_weights(backbone)
            state.ema.backbone.load_state_dict(backbone.state_dict())

    def epochs(self) -> Iterator[EpochRecord]:
        """Train for as long as the caller keeps asking. The state is whole at each yield."""
        state, config = self.state, self.config
        self.warm_up()
        with self._timed():
            validation = self.evaluator(Split.VALIDATION)
            objective = self.ranks.data_parallel(
                state.objective(self.ranks), state.may_skip_weights
            )
            step = Stepper.fastest(objective, state)
            schedule = lr_factors(config.schedule, state.steps)
        while True:
            with self._timed():
                epoch, stage = len(state.history) + 1, config.stage_after(state.history)
                scores = self._train_epoch(step, schedule, epoch, stage)
                if epoch == 1 and config.init and config.init.arm and state.began_from:
                    scores[INIT_EPOCH] = Score(state.began_from)
                if self.ranks.is_first:
                    scores |= self._validation_scores(validation)
                record = EpochRecord(epoch, state.steps + config.epoch_steps, stage, scores)
                if self.ranks.is_first and config.metrics:
                    scores |= self.measure(replace(state, history=[*state.history, record]))
                record = self.ranks.broadcast(record)
            state.history.append(record)
            yield state.history[-1]

    def test(self, *, with_benchmarks: bool = True) -> TestResult:
        """Score the current weights on the test tasks."""
        state, config = self.state, self.config
        with self._timed():
            result = TestResult.of_test_split(self.evaluator(Split.TEST), state.ema)
            names = config.benchmark_hashes() if with_benchmarks else ()
            benchmarks = scored_benchmarks(config, state.ema, state.lineage, names)
            return result | TestResult(self._left_out()) | benchmarks

    def evaluator(self, split: Split) -> Evaluator:
        config, rng = self.config, Stream.EVALUATION.rng(self.config.seed, split)
        tasks, self._inherited[split] = held_out(config, self.state.lineage, split)
        return Evaluator(tasks, config.method, config.layout, rng, config.gate_rows)

    def _left_out(self) -> dict[str, Score]:
        """How many held-out questions aren't scored, for each reason that applies."""
        counts = Counter(self.config.task.left_out(self.config.vocabulary))
        if Split.VALIDATION not in self._inherited:
            _, self._inherited[Split.VALIDATION] = held_out(
                self.config, self.state.lineage, Split.VALIDATION
            )
        for split, seen in self._inherited.items():
            counts[split, LeftOut.TRAINED] += int(seen.rows.sum())
        scores = {
            f"{split.name.lower()}/{why}": Score(n) for (split, why), n in counts.items() if n
        }
        if self._inherited[Split.TEST].unknown:
            scores[UNKNOWN_START] = Score(1)
        return scores

    def _validation_scores(self, validation: Evaluator) -> dict[str, Score]:
        found = validation.predict(model := self.state.ema)
        return validation.scores(found) | lens_summary(validation.lens_scores(found, model))

    def _train_epoch(
        self, step: Stepper, schedule: Iterator[float], epoch: int, stage: int
    ) -> dict[str, Score]:
        state, config, device = self.state, self.config, self.state.model.device
        moved = bool(state.history) and state.history[-1].stage != stage
        resets = config.reset_optimizer == "epoch" or (config.reset_optimizer == "stage" and moved)
        if resets and not state.partway:
            state.optimizer.reset()
        done, sums = state.partway or (0, {})
        self._seed_dropout(epoch)

        is_last, decayed_steps = stage == config.layout.last_stage, state.steps_at_last_stage()
        arithmetic, steps = Arithmetic(), count()
        for block in self.data.blocks(epoch, stage):
            arithmetic.add(block := block.to(device))
            for start in range(0, len(block), config.batch_size):
                at = next(steps)
                decay = config.optimizer.rate_factor(decayed_steps + (at if is_last else 0))
                factor = next(schedule) * decay
                if at < done:
                    continue
                if config.model.has_long_epochs:  # so that it can go on from any step
                    self._seed_dropout(epoch, at)
                    state.partway = Partway(at + 1, sums)
                batch, share = self.ranks.share(block[start : start + config.batch_size])
                add_losses(sums, step(batch, factor, state.steps + at, share))
                which = f"epoch {epoch}" if state.history else "its first epoch"
                is_told = state.partway or not state.history
                self._add_time()
                self.on_step(f"{which}: step {at + 1}/{self._epoch_steps}" if is_told else "")

        state.partway = None
        means = {name: each / self._epoch_steps for name, each in self.ranks.means(sums).items()}
        if not math.isfinite(means[LOSS]):
            raise DivergedError(f"the loss became {means[LOSS]} in epoch {epoch}")
        return {
            **{f"train/{name}": Score(mean, config.epoch_rows) for name, mean in means.items()},
            "train/lr": Score(config.optimizer.lr * factor),
            FLOPS: Score(arithmetic.total(state, stage, state.steps + at)),
        }

    def _seed_dropout(self, epoch: int, *step: int) -> None:
        rng = Stream.DROPOUT.rng(self.config.seed, epoch, self.ranks.rank, *step)
        seed_generators(int(rng.integers(1 << 62)))

    @contextmanager
    def _timed(self) -> Iterator[None]:
        self._timed_until = time.perf_counter()
        yield
        self._add_time()

    def _add_time(self) -> None:
        since, self._timed_until = self._timed_until, time.perf_counter()
        self.state.train_seconds += self._timed_until - since
