"""What computes: one of transformers' causal models, and the loop that makes it think."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from lyot_ray.model.agreement import Loop, loop_for
from lyot_ray.model.architectures import build_other
from lyot_ray.model.config import GPT2, ModelConfig
from lyot_ray.model.feedback import FeedsBack
from lyot_ray.model.gpt2 import build_gpt2
from lyot_ray.model.inputs import Inputs
from lyot_ray.model.plain import Plain, latent_states, looped_states, plain_states
from lyot_ray.model.pretrained import build_pretrained
from lyot_ray.model.tuned import tuned_states
from lyot_ray.tasks.vocabulary import Vocabulary


class Backbone(nn.Module):
    """All that code outside `model/` needs of a model. `causal_lm` is transformers' own."""

    def __init__(
        self,
        causal_lm: PreTrainedModel,
        shape: ModelConfig,
        vocabulary: Vocabulary,
        loop: Loop = Plain,
    ) -> None:
        """`loop` is the one that a pretrained model thinks and writes with."""
        super().__init__()
        self.causal_lm: Any = causal_lm
        self.vocabulary, self.loop = vocabulary, loop
        self.shape, self.takes_tuned_loop = shape, shape.has_tuned_loop

    @classmethod
    def build(cls, shape: ModelConfig, vocabulary: Vocabulary, seed: int = 0) -> "Backbone":
        """On the CPU, with random weights that depend on its shape and the seed alone."""
        if shape.pretrained:
            return cls(build_pretrained(shape, seed), shape, vocabulary, loop_for(shape) or Plain)
        build = build_gpt2 if shape.architecture == GPT2 else build_other
        return cls(build(shape, vocabulary, seed), shape, vocabulary)

    @property
    def embeddings(self) -> nn.Module:
        embeddings: nn.Module = self.causal_lm.get_input_embeddings()
        return embeddings

    @property
    def body(self) -> nn.Module:
        body: nn.Module = self.causal_lm.base_model
        return body

    @property
    def head(self) -> nn.Module:
        head: nn.Module = self.causal_lm.get_output_embeddings()
        return head

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    @property
    def rows_at_once(self) -> int:
        """When it is scored."""
        return 64 if self.shape.pretrained else 256

    def matrices(self) -> list[nn.Parameter]:
        """Those that Muon steps: all but the embeddings' and the head's."""
        layers = (each for each in self.body.modules() if not isinstance(each, nn.Embedding))
        return [own for layer in layers for own in layer.parameters(recurse=False) if own.ndim == 2]

    def states(
        self, inputs: Inputs, backprop_passes: int | None = None, feedback: FeedsBack | None = None
    ) -> Tensor:
        """[row, slot, width]: the final hidden state of each slot of the tail, the fastest way.

        Inputs that want `every_layer` get the blocks' outputs side by side, ending in that state.
        """
        if self.shape.pretrained:
            loop = self.loop(self.causal_lm, inputs)
            return latent_states(self.embeddings, loop, inputs, backprop_passes, feedback)
        if self.takes_tuned_loop:
            return tuned_states(self.causal_lm, inputs, backprop_passes, feedback)
        return self.plain_states(inputs, backprop_passes, feedback)

    def plain_states(
        self, inputs: Inputs, backprop_passes: int | None = None, feedback: FeedsBack | None = None
    ) -> Tensor:
        """The same, through transformers' own forward."""
        if self.shape.looped:
            return looped_states(self.causal_lm, inputs)
        return plain_states(self.causal_lm, inputs, backprop_passes, feedback)

    def weights(self) -> dict[str, Tensor]:
        """The body's, and any of the head's that aren't tied to the embeddings."""
        return {name: each.detach() for name, each in self._saved().items()}

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        given, own = ({k: list(v.shape) for k, v in w.items()} for w in (weights, self._saved()))
        for name in sorted(name for name in given | own if given.get(name) != own.get(name)):
            raise ValueError(f"{name} is {given.get(name)}, where {own.get(name)} is expected")
        with torch.no_grad():
            for name, each in self._saved().items():
                each.copy_(weights[name])

    def _saved(self) -> dict[str, Tensor]:
        saved: dict[str, Tensor] = dict(self.body.state_dict(keep_vars=True))
        in_body = set(map(id, saved.values()))
        others = self.causal_lm.state_dict(keep_vars=True).items()
        return saved | {f"head.{name}": each for name, each in others if id(each) not in in_body}
