"""How far a model's training went, in node ids, positions and depth."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.config.defaults import variety
from lyot_ray.curricula.batch import prompt_length
from lyot_ray.tasks.families import Family
from lyot_ray.tasks.graphs import Ints, Tasks


@dataclass(frozen=True)
class Reach:
    """The embeddings of all node ids and positions from these on were never trained."""

    ids: int
    positions: int
    model: TrainedModel
    family: Family

    @classmethod
    def of(cls, model: TrainedModel, family: Family) -> Self:
        size, settings = family.size(), model.settings
        layout = model.layout(size.depth)
        top_stage = layout.last_stage if model.top_stage is None else model.top_stage
        slots = 1 if model.shape.looped else model.curriculum.longest_tail(layout, top_stage)
        warmup = (settings.get("warmup") or {}).get("length", 0)
        ids = settings.get("data", {}).get("id_pool") or size.nodes
        return cls(ids, max(prompt_length(size.edges) - 1 + slots, warmup), model, family)

    @cached_property
    def depths(self) -> range:
        return range(variety(self.family).least_depth, self.family.size().depth + 1)

    def exceeded_by(self, tasks: Tasks, thoughts: Ints) -> dict[str, int]:
        used = {*tasks.edges.ravel().tolist(), *tasks.distractor.tolist()}
        longest = int(self.model.positions_needed(tasks, thoughts).max())
        return {
            "untrained_ids": sum(node >= self.ids for node in used),
            "untrained_positions": max(longest - self.positions, 0),
        }
