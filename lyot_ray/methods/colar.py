"""CoLaR (arXiv 2505.16552): a thought stands for several tokens, and is drawn from a Gaussian."""

from typing import Any, ClassVar

from pydantic import Field

from lyot_ray import Method

SPEED = "(Thinking speed: {})"


class Colar(Method):
    """It thinks until its next token is `[A]`, so each question has its own number of thoughts."""

    name = "colar"
    thoughts: int = Field(64, ge=1)
    compression: int = Field(2, ge=1)
    """How many tokens a thought stands for when the model is asked."""
    max_compression: int = Field(5, ge=1)
    """Each step of training draws a compression up to this."""
    likelihood: bool = False
    """Whether the head learns by the Gaussian's likelihood, and not by a sample's squared error."""

    recipe: ClassVar[dict[str, Any]] = {
        "model.spelling": "colar",
        "model.lora": {"r": 128, "alpha": 32, "targets": "queries-values"},
        "optimizer": {"name": "adamw", "lr": 1e-4},
        "reset_optimizer": "never",
        "batch_size": 256,
    }

    def modules(self, model: Any) -> dict[str, Any]:
        from torch import nn

        width = model.width
        layers = nn.Linear(width, width), nn.GELU(), nn.Linear(width, width), nn.LayerNorm(width)
        scale = nn.Parameter(model.embeddings.weight.detach().float().std(), requires_grad=False)
        return {"head": nn.Sequential(*layers, nn.Linear(width, 2 * width)), "scale": scale}

    def gaussian(self, rollout: Any, states: Any) -> Any:
        """The distribution of the input after each state, in units of the embeddings' deviation."""
        from torch.distributions import Normal

        mean, log_deviation = rollout.model.own.head(states).to(states.dtype).chunk(2, dim=-1)
        return Normal(mean, log_deviation.exp(), validate_args=False)

    def begin(self, rollout: Any, compression: int) -> None:
        """Names the compression, in words if the model has a tokenizer, and else by pauses."""
        if (words := rollout.model.spell(SPEED.format(compression), len(rollout))) is None:
            for _ in range(compression):
                rollout.add("<|latent|>")
        else:
            rollout.add(words)
        rollout.add("[A]")

    def think(self, rollout: Any, batch: Any) -> None:
        self.begin(rollout, self.compression)
        model, goes_on = rollout.model, None
        for _ in range(batch.thoughts):
            gaussian = self.gaussian(rollout, rollout.state)
            sample = gaussian.mean + gaussian.stddev * rollout.normal(model.width)
            rollout.add(sample * model.own.scale, mask=goes_on)
            has_more = rollout.logits().argmax(dim=1) != model.token("[A]")
            goes_on = has_more if goes_on is None else goes_on & has_more
            if not goes_on.any():
                break

    def loss(self, model: Any, batch: Any, step: int = 0) -> Any:
        """One pass, on the true steps' compressed embeddings, with nothing fed back."""
        compression = int(batch.rng().integers(1, self.max_compression + 1))
        rows, whole, rollout = batch.on_host, batch.whole.on_host, model.start(batch)
        known = self.groups(rows, compression)
        groups = model.to_device(known)
        sizes = (groups >= 0).sum(dim=2, keepdim=True)
        inputs = (model.embed(groups) * (groups >= 0)[..., None]).sum(dim=2)
        inputs = inputs / sizes.clamp(min=1).to(inputs).sqrt()
        self.begin(rollout, compression)
        rollout.add(inputs, mask=known[..., 0] >= 0)
        of_answer = model.token_losses(rollout.states_before(rows.answer), rows.answer)

        states, chosen = rollout.thought_states, rollout.uniform(groups.shape[1], 1) * sizes
        labels = groups.gather(2, chosen.long().minimum(sizes - 1).clamp(min=0))[..., 0]
        gaussian, goal = self.gaussian(rollout, states), inputs.detach() / model.own.scale
        if self.likelihood:
            errors = -gaussian.log_prob(goal)
        else:
            errors = (gaussian.mean + gaussian.stddev * rollout.normal(*goal.shape[1:]) - goal) ** 2

        are_groups = self.groups(whole, compression)[..., 0] >= 0
        tokens = are_groups.sum(dim=1) + (whole.answer >= 0).sum(dim=1)
        of_tokens = model.token_losses(states, labels).sum() + of_answer.sum()
        return {
            "tokens": batch.token_mean(of_tokens, tokens),
            "thoughts": batch.token_mean(errors.mean(dim=2) * (labels >= 0), are_groups),
        }

    def groups(self, batch: Any, compression: int) -> Any:
        """[row, group, token]: the steps' tokens, so many at a time, padded with -1."""
        from torch.nn.functional import pad

        tokens = batch.steps.flatten(1)
        longest = int((tokens >= 0).sum(dim=1).max())
        tokens = tokens.gather(1, (tokens < 0).byte().argsort(dim=1, stable=True))[:, :longest]
        count = -(-longest // compression)
        padded = pad(tokens, (0, count * compression - longest), value=-1)
        return padded.view(len(batch), count, compression)

    def added_tokens(self, layout: Any) -> int:
        most = max(self.compression, self.max_compression)
        return 1 + (len(SPEED.format(most)) if layout.vocabulary.has_tokenizer else most)

    def needs_steps(self, layout: Any) -> bool:
        return True
