"""CoLaR's reinforcement learning: GRPO (arXiv 2402.03300) on sampled thoughts and answers."""

from typing import Any, ClassVar

from pydantic import Field

from lyot_ray.methods.colar import Colar


class Grpo(Colar):
    """It goes on from a `colar` run, and learns from the answers that beat their group's."""

    name = "grpo"
    reads_values = True
    group: int = Field(8, ge=2)
    clip: float = Field(0.2, gt=0)

    inherited_modules: ClassVar[tuple[str, ...]] = ("head",)
    recipe: ClassVar[dict[str, Any]] = Colar.recipe | {"optimizer.lr": 1e-6, "batch_size": 8}

    def loss(self, model: Any, batch: Any, step: int = 0) -> Any:
        import torch

        with torch.no_grad():
            sampled = model.think(model.start(batch).fork(self.group))
            written = sampled.generate(temperature=1.0)
            thoughts, has_thought = written.thoughts, written.thought_mask
            old = self.of_thoughts(sampled, written.thought_states, thoughts), written.log_probs
            reward = sampled.batch.is_right(written).to(thoughts).view(len(batch), self.group)
            deviation = reward.std(dim=1, keepdim=True) + 1e-8
            advantage = ((reward - reward.mean(dim=1, keepdim=True)) / deviation).view(-1, 1)

        # The thoughts are now constants, so all of a row's positions run in one pass.
        rollout = model.start(batch)
        self.begin(rollout, self.compression)
        (rollout := rollout.fork(self.group)).add(thoughts, mask=has_thought)
        of_tokens = rollout.log_probs(written.tokens)
        new = self.of_thoughts(rollout, rollout.thought_states, thoughts), of_tokens

        parts = {}
        masks = {"thoughts": has_thought, "tokens": written.is_chosen}
        for (name, mask), now, before in zip(masks.items(), new, old, strict=True):
            ratio = (now - before).masked_fill(~mask, 0).exp()
            gain = torch.minimum(
                ratio * advantage, ratio.clamp(1 - self.clip, 1 + self.clip) * advantage
            )
            parts[name] = -((gain * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1)).mean()
        return parts | {"loss": parts["thoughts"] + parts["tokens"], "reward": reward.mean()}

    def of_thoughts(self, rollout: Any, states: Any, thoughts: Any) -> Any:
        """[row, thought]: each thought's log-density, as a mean over the width."""
        gaussian = self.gaussian(rollout, states)
        return gaussian.log_prob(thoughts / rollout.model.own.scale).mean(dim=2)

    def needs_steps(self, layout: Any) -> bool:
        return False
