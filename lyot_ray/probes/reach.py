"""How far a model's training went, in node ids, positions and depth."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.config.defaults import variety
from lyot_ray.tasks.examples import Examples, Ints
from lyot_ray.tasks.task import Task


@dataclass(frozen=True)
class Reach:
    """The embeddings of all node ids and positions from these on were never trained."""

    ids: int
    positions: int
    depths: range
    model: TrainedModel

    @classmethod
    def of(cls, model: TrainedModel, task: Task) -> Self:
        layout, settings = model.layout(task.max_lengths()), model.settings
        top_stage = layout.last_stage if model.top_stage is None else model.top_stage
        suffix = model.method.longest_suffix(layout, top_stage)
        warmup = (settings.get("warmup") or {}).get("length", 0)
        ids = settings.get("data", {}).get("id_pool") or task.fewest_ids()
        positions = max(layout.max_lengths.prompt - 1 + suffix, warmup)
        if model.shape.weights_key:  # its first weights had trained them all
            positions = model.shape.n_positions
        return cls(ids or layout.vocabulary.node_ids, positions, variety(task).depths, model)

    def exceeded_by(self, tasks: Examples, thoughts: Ints) -> dict[str, int | None]:
        """How many ids and positions are untrained. Only our own ways to think tell the latter."""
        used = np.unique(tasks.prompts()[0])
        longest = int(self.model.positions_needed(tasks, thoughts).max())
        beyond = max(longest - self.positions, 0)
        return {
            "untrained_ids": int(((used >= self.ids) & (used < tasks.vocabulary.node_ids)).sum()),
            "untrained_positions": None if self.model.method.has_own_inference() else beyond,
        }
