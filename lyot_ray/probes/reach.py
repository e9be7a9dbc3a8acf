"""How far a model's training went, in node ids and in positions."""

from dataclasses import dataclass
from typing import Self

from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.curricula.atc import Atc
from lyot_ray.curricula.batch import prompt_length
from lyot_ray.probes.answers import positions_needed
from lyot_ray.tasks.families import Family
from lyot_ray.tasks.graphs import Ints, Tasks


@dataclass(frozen=True)
class Reach:
    """The embeddings of all node ids and positions from these on were never trained."""

    ids: int
    positions: int
    model: TrainedModel

    @classmethod
    def of(cls, model: TrainedModel, family: Family) -> Self:
        size, settings = family.size(), model.settings
        layout = model.layout(size.depth)
        stage, curriculum = model.top_stage, model.curriculum
        budget = curriculum.budget if isinstance(curriculum, Atc) else None
        if stage is None or curriculum.decodes_freely or budget == "most":
            stage = layout.last_stage
        slots = layout.slots(0 if budget == "none" else stage)
        warmup = (settings.get("warmup") or {}).get("length", 0)
        ids = settings.get("data", {}).get("id_pool") or size.nodes
        return cls(ids, max(prompt_length(size.edges) - 1 + slots, warmup), model)

    def exceeded_by(self, tasks: Tasks, thoughts: Ints) -> dict[str, int]:
        used = {*tasks.edges.ravel().tolist(), *tasks.distractor.tolist()}
        longest = int(positions_needed(self.model, tasks, thoughts).max())
        return {
            "untrained_ids": sum(node >= self.ids for node in used),
            "untrained_positions": max(longest - self.positions, 0),
        }
