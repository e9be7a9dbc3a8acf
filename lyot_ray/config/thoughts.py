"""Thoughts: what is fed back as the next input. Importing this loads no torch."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from lyot_ray.settings import Variant

if TYPE_CHECKING:
    from torch import nn
    from transformers import PreTrainedModel


class Thought(Variant):
    """What a model feeds back to itself. Subclass it, set `name`, and write `build`.

    Annotated attributes are options. The module's parameters are trained by AdamW, averaged and
    saved with the model's own.
    """

    @abstractmethod
    def build(self, gpt2: PreTrainedModel) -> nn.Module:
        """A module from a final hidden state, [row, width], to the next input embedding.

        `gpt2` is transformers' model, of whatever architecture. The module may keep and call parts
        of it, but not change them. It is built again for the running average and for each load,
        with torch's generator seeded alike.
        """

    def is_hidden_state(self) -> bool:
        return type(self).build is Hidden.build


class Hidden(Thought):
    """Coconut's thought: the final hidden state itself."""

    name: ClassVar[str] = "hidden"

    def build(self, gpt2: PreTrainedModel) -> nn.Module:
        from torch import nn

        return nn.Identity()


class Projected(Thought):
    """A learned linear map of the hidden state, which starts as the identity."""

    name: ClassVar[str] = "projected"

    def build(self, gpt2: PreTrainedModel) -> nn.Module:
        from torch import nn

        projection = nn.Linear(gpt2.config.hidden_size, gpt2.config.hidden_size, bias=False)
        nn.init.eye_(projection.weight)
        return projection


class Mixture(Thought):
    """The token embeddings, weighted by the prediction, as in CoT2 and Soft Thinking.

    With `teacher_forcing`, training feeds back an even mixture of the valid labels instead.
    """

    name: ClassVar[str] = "mixture"
    temperature: float = Field(1.0, gt=0)
    teacher_forcing: bool = False

    def build(self, gpt2: PreTrainedModel) -> nn.Module:
        from lyot_ray.model.mixture import TokenMixture

        return TokenMixture(gpt2, self.temperature, self.teacher_forcing)
