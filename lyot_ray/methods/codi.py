"""CODI (arXiv 2502.21074): a student that thinks learns from the same model writing its steps."""

from typing import Any, ClassVar

from pydantic import Field

from lyot_ray import Method


class Codi(Method):
    """The teacher leaves out the last step, from which it could copy the answer."""

    name = "codi"
    thoughts: int = Field(6, ge=0)
    distillation: float = Field(1.0, ge=0)
    projects: bool = True

    first_distilled_layer: ClassVar[int] = 0
    """Layer 0 is the embeddings' output."""
    recipe: ClassVar[dict[str, Any]] = {
        "model.spelling": "codi",
        "model.lora": {"r": 128, "alpha": 32, "dropout": 0.1},
        "optimizer": {"name": "adamw", "lr": 3e-3, "weight_decay": 0.1, "clip": 2.0},
        "lr_schedule": {"name": "cosine-epochs", "epochs": 40},
        "reset_optimizer": "never",
        "precision": "bf16",
        "batch_size": 128,
        "max_epochs": 40,
        "tested": "last",
    }

    def modules(self, model: Any) -> dict[str, Any]:
        from torch import nn

        if not self.projects or not self.thoughts:
            return {}
        width = model.width
        layers = nn.Linear(width, width), nn.GELU(), nn.Linear(width, width), nn.LayerNorm(width)
        return {"projection": nn.Sequential(*layers)}

    def projected(self, rollout: Any, states: Any) -> Any:
        """The thoughts that states become: the setting `thought` comes first."""
        thoughts = rollout.to_thought(states)
        has_projection = self.projects and self.thoughts
        return rollout.model.own.projection(thoughts) if has_projection else thoughts

    def think(self, rollout: Any, batch: Any) -> None:
        rollout.add("<|start-latent|>")
        for _ in range(batch.thoughts):
            rollout.add(self.projected(rollout, rollout.state))
        rollout.add("<|end-latent|>")

    def loss(self, model: Any, batch: Any, step: int = 0) -> Any:
        return self.loss_parts(model, batch, model.start(batch, layers=True))

    def loss_parts(self, model: Any, batch: Any, student: Any) -> dict[str, Any]:
        """The named parts of the loss. The teacher forks from the student's prompt."""
        from torch.nn.functional import smooth_l1_loss

        rows, whole = batch.on_host, batch.whole.on_host
        answer, text = rows.answer, self.teachers_text(rows)
        of_teacher = student.fork().states_before(text, layers=True)
        of_student = model.think(student).states_before(answer, layers=True)

        # Both are read where they predict the answer's first token, as [layer, row, width].
        first, layers = (
            model.marker_length - answer.shape[1],
            slice(self.first_distilled_layer, None),
        )
        goal = of_teacher[layers, :, first].detach()
        distance = smooth_l1_loss(of_student[layers, :, first], goal, reduction="none").mean(dim=2)
        students, teachers = (
            model.token_losses(states[-1], tokens)
            for states, tokens in ((of_student, answer), (of_teacher, text))
        )
        return {
            "student": batch.token_mean(students, whole.answer >= 0),
            "teacher": batch.token_mean(teachers, self.teachers_text(whole) >= 0),
            "distillation": self.distillation * (distance / goal.std(dim=2)).mean(),
        }

    def teachers_text(self, batch: Any) -> Any:
        import torch

        return torch.cat([self.teachers_steps(batch).flatten(1), batch.answer], dim=1)

    def teachers_steps(self, batch: Any) -> Any:
        """[row, step, token]: each example's steps but for its last."""
        steps = batch.steps
        has_next = (steps[:, 1:] >= 0).any(dim=2, keepdim=True)
        return steps[:, :-1].where(has_next, -1)

    def has_static_step(self) -> bool:
        return type(self).__module__.startswith("lyot_ray.")  # a subclass may do anything

    def added_tokens(self, layout: Any) -> int:
        return 2

    def meanings(self, steps: Any) -> list[str]:
        return list(steps)

    def needs_steps(self, layout: Any) -> bool:
        return True
