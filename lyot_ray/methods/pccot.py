"""PCCoT (arXiv 2506.18582): CODI, with thoughts that are computed together by Jacobi iteration."""

from typing import Any, ClassVar

from pydantic import Field

from lyot_ray.methods.codi import Codi


class Pccot(Codi):
    """With as many iterations as thoughts, the thoughts are the sequential ones."""

    name = "pccot"
    thoughts: int = Field(24, ge=0)
    iterations: int = Field(3, ge=1)
    projects: bool = False

    first_distilled_layer: ClassVar[int] = 1
    recipe: ClassVar[dict[str, Any]] = Codi.recipe | {
        "model.spelling": "pccot",
        "model.lora.embeddings": "special",
        "optimizer.weight_decay": 0.01,
        "optimizer.clip": 1.0,
        "tested": "best",
    }

    def think(self, rollout: Any, batch: Any) -> None:
        import torch

        rollout.add("<|start-latent|>")
        first, model = rollout.state[:, None], rollout.model
        pauses = torch.full(
            (len(batch), batch.thoughts), model.token("<|latent|>"), device=model.device
        )
        thoughts = model.embed(pauses)
        for _ in range(self.iterations if batch.thoughts else 0):
            states = rollout.fork().feed(thoughts[:, :-1])  # no thought follows the last one
            thoughts = self.projected(rollout, torch.cat([first, states], dim=1))
        rollout.add(thoughts)
        rollout.add("<|end-latent|>")
