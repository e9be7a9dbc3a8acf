"""SIM-CoT (arXiv 2509.20317): CODI, with a decoder that writes a step from each thought alone."""

from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from pydantic import Field

from lyot_ray.methods.codi import Codi

MOST_TOKENS = 32
"""The most that the decoder writes for one thought, when a probe asks it."""


class SimCot(Codi):
    """The decoder is a second copy of the model. Inference never calls it."""

    name = "sim-cot"
    thoughts: int = Field(6, ge=1)
    decoding: float = Field(1.0, ge=0)

    def modules(self, model: Any) -> dict[str, Any]:
        return super().modules(model) | {"decoder": model.trainable_copy()}

    def loss(self, model: Any, batch: Any, step: int = 0) -> Any:
        import torch

        parts = self.loss_parts(model, batch, student := model.start(batch, layers=True))
        # The start token's state and each thought's, which stand after the prompt's last token.
        thoughts = self.projected(student, student.states[:, 1 : 2 + batch.thoughts])
        own, whole = (self.labels(model, each) for each in (batch, batch.whole))
        counts = (whole >= 0).sum(axis=(0, 2))
        rows, places = np.nonzero(own[..., 0] >= 0)
        if not len(rows):  # the decoder still takes part, as all workers must
            rows = places = np.zeros(1, int)
        weights = len(whole) / len(own) / (counts[places] * (counts > 0).sum()).clip(min=1)

        tokens, (rows, places) = torch.as_tensor(own[rows, places]), model.to_device([rows, places])
        inputs = torch.cat([thoughts[rows, places, None], model.embed(tokens[:, :-1])], dim=1)
        states = self.states(model, inputs)
        losses = model.token_losses(states, tokens, partial(self.logits, model)).sum(dim=1)
        return parts | {"decoder": self.decoding * losses @ model.to_device(weights).to(losses)}

    def states(self, model: Any, inputs: Any) -> Any:
        # With no cache, transformers would wait for a GPU to look for packed rows.
        return model.own.decoder.base_model(inputs_embeds=inputs, use_cache=True).last_hidden_state

    def logits(self, model: Any, states: Any) -> Any:
        """The decoder's logits. It has no use for the three tokens that thoughts brought in."""
        logits = model.own.decoder.get_output_embeddings()(states)
        for symbol in ("<|start-latent|>", "<|end-latent|>", "<|latent|>"):
            logits[..., model.token(symbol)] = -1e4
        return logits

    def labels(self, model: Any, batch: Any) -> np.ndarray:
        """[row, state, token]: the teacher's steps in order. The last state takes the rest."""
        texts = []
        for steps in batch.host.steps:
            own = [step[step >= 0].tolist() for step in steps if step[0] >= 0][:-1]
            own[batch.thoughts :] = [list(chain(*own[batch.thoughts :]))]
            texts.append([[*step, model.token("<eos>")] for step in own if step])
        width = max((len(step) for row in texts for step in row), default=1)
        labels = np.full((len(batch), batch.thoughts + 1, width), -1)
        for row, steps in enumerate(texts):
            for place, step in enumerate(steps):
                labels[row, place, : len(step)] = step
        return labels

    def has_static_step(self) -> bool:
        return False

    def explain(self, model: Any, thoughts: Any) -> Any:
        import torch

        written: list[torch.Tensor] = []
        inputs, end = thoughts[:, None], model.token("<eos>")
        has_ended = torch.zeros(len(thoughts), dtype=torch.bool, device=model.device)
        while len(written) < min(MOST_TOKENS, model.shape.n_positions) and not has_ended.all():
            token = self.logits(model, self.states(model, inputs)[:, -1]).argmax(dim=1)
            has_ended |= token == end
            written.append(token.masked_fill(has_ended, -1))
            inputs = torch.cat([inputs, model.embed(token[:, None])], dim=1)
        return torch.stack(written, dim=1)
