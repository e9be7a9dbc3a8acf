"""A run's tasks and batches. Each draw has a stream of its own, so a resume needs no RNG state."""

from collections.abc import Iterator
from enum import IntEnum, auto
from functools import cached_property

import numpy as np

from lyot_ray.config.run_config import RunConfig
from lyot_ray.methods.batch import Batch
from lyot_ray.methods.stages import StageMix
from lyot_ray.tasks.examples import Examples
from lyot_ray.tasks.splits import Split

BLOCK_ROWS = 8192
"""Batches are built this many rows at a time: few calls into NumPy, and bounded memory.

Ragged rows can't share their padding, so a block of those is one batch.
"""


class Stream(IntEnum):
    SPLIT = auto()
    EVALUATION = auto()
    WARMUP = auto()
    EPOCH = auto()
    LABELS = auto()
    DROPOUT = auto()
    NOISE = auto()

    def rng(self, seed: int, *counters: int) -> np.random.Generator:
        return np.random.default_rng([seed, self, *counters])


class RunData:
    def __init__(self, config: RunConfig) -> None:
        self.config = config
        self.sampler = config.task.sampler_for(config.vocabulary, config.id_pool)

    def split(self, split: Split) -> Examples:
        """A fixed set of tasks, which depends on the seed and the data settings alone."""
        data = self.config.data
        count = (data.validation_graphs, data.test_graphs, self.config.train_graphs)[split]
        assert count is not None, "fresh training graphs have no fixed set"
        return self.sampler.distinct(split, count, Stream.SPLIT.rng(self.config.seed, split))

    @cached_property
    def _training_set(self) -> Examples:
        return self.split(Split.TRAIN)

    def blocks(self, epoch: int, stage: int) -> Iterator[Batch]:
        """An epoch's rows, in blocks of whole batches."""
        config = self.config
        # Labels have their own stream, so the arms of one seed train on the same graphs.
        labels = Stream.LABELS.rng(config.seed, epoch)
        noise = Stream.NOISE.rng(config.seed, epoch)
        for tasks in self.epoch_tasks(epoch):
            finals = config.layout.final_stages(tasks)
            in_expectation = config.stage_mixing == "expected"
            mix = StageMix(stage, config.uniform_prob, in_expectation, finals, config.batch_size)
            config.check_fits(tasks)
            batch = config.method.collate(tasks, mix, config.layout, labels)
            yield batch.for_training(tasks, noise)

    def epoch_tasks(self, epoch: int) -> Iterator[Examples]:
        rng = Stream.EPOCH.rng(self.config.seed, epoch)
        return (tasks.reordered(rng) for tasks in self._task_blocks(rng))

    def _task_blocks(self, rng: np.random.Generator) -> Iterator[Examples]:
        config = self.config
        batches = 1 if config.task.sample().is_ragged else max(1, BLOCK_ROWS // config.batch_size)
        rows, block = config.epoch_rows, batches * config.batch_size
        if config.train_graphs is None:
            for start in range(0, rows, block):
                yield self.sampler.fresh(min(block, rows - start), rng)
            return
        graphs = len(self._training_set)
        order = np.concatenate([rng.permutation(graphs) for _ in range(0, rows, graphs)])[:rows]
        for start in range(0, rows, block):
            tasks = self._training_set[order[start : start + block]]
            yield self.sampler.renamed(tasks, rng) if config.shuffle_nodes else tasks
