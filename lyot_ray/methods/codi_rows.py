"""CODI's loss on Coconut's rows: a student that thinks learns from the same model writing steps."""

from collections.abc import Sequence
from typing import Any

from lyot_ray import Row, Thought, Writing


class Projection(Thought):
    name = "codi-projection"

    def build(self, gpt2: Any) -> Any:
        from torch import nn

        width = gpt2.config.hidden_size
        layers = nn.Linear(width, width), nn.GELU(), nn.Linear(width, width), nn.LayerNorm(width)
        return nn.Sequential(*layers)


class CodiRows(Writing):
    """The teacher leaves out the last step, from which it could copy the answer."""

    name = "codi-rows"
    thoughts: int = 6
    distillation: float = 1.0
    projects: bool = True

    def own_thought(self) -> Thought | None:
        return Projection() if self.projects else None

    def rows(self, stage: int, layout: Any) -> list[Row]:
        student, teacher = Row(self.thoughts, steps=slice(0)), Row(steps=slice(-1))
        return [student, teacher]

    def loss(self, model: Any, batch: Sequence[Any], step: int = 0) -> Any:
        from torch.nn.functional import smooth_l1_loss

        student, teacher = (model(rows, layers=True) for rows in batch)
        goal = teacher.before_answer.detach()  # [layer, row, width]
        distance = smooth_l1_loss(student.before_answer, goal, reduction="none").mean(dim=(1, 2))
        distilled = (distance / teacher.deviation).mean()
        return {
            "student": student.loss,
            "teacher": teacher.loss,
            "distillation": self.distillation * distilled,
        }
