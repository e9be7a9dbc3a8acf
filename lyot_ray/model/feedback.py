"""A thought's module, as the latent loops call it and as checkpoints hold it."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from lyot_ray.errors import InputError
from lyot_ray.model.inputs import Inputs

FeedsBack = Callable[[Tensor, Inputs, int], Tensor]
"""From a slot's final hidden state, the batch and that slot, to the next slot's input."""


class TokenMixture(nn.Module):
    def __init__(self, model: Any, temperature: float, teacher_forcing: bool) -> None:
        super().__init__()
        self.embedding, self.head = model.get_input_embeddings(), model.get_output_embeddings()
        self.temperature, self.teacher_forcing = temperature, teacher_forcing

    def forward(self, hidden: Tensor) -> Tensor:
        return self._mixed((self.head(hidden) / self.temperature).softmax(dim=-1))

    def of_labels(self, valid: Tensor) -> Tensor:
        shares = valid.to(self.embedding.weight.dtype)
        return self._mixed(shares / shares.sum(dim=-1, keepdim=True))

    def _mixed(self, shares: Tensor) -> Tensor:
        # Some architectures scale an embedding as they look it up.
        tokens: Tensor = self.embedding(torch.arange(shares.shape[-1], device=shares.device))
        return shares @ tokens


class Feedback(nn.Module):
    """The module may hold parts of transformers' model. What it has besides those is its own."""

    def __init__(self, module: nn.Module, model: PreTrainedModel) -> None:
        super().__init__()
        self.module = module
        self._borrowed = {id(tensor) for tensor in (*model.parameters(), *model.buffers())}

    @classmethod
    def built(
        cls, build: Callable[[PreTrainedModel], nn.Module], model: PreTrainedModel, seed: int
    ) -> Self:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            module = build(model)
        if not isinstance(module, nn.Module):
            raise InputError(f"a thought's build must return a torch.nn.Module, not {module!r}")
        return cls(module.to(model.device, model.dtype), model)

    def forward(self, hidden: Tensor, inputs: Inputs, slot: int) -> Tensor:
        """[row, width]: the input that follows `slot`, given that slot's final hidden state."""
        module = self.module
        if self.training and isinstance(module, TokenMixture) and module.teacher_forcing:
            return module.of_labels(inputs.valid[:, slot])  # each stage is read one slot further on
        if self.training:
            return self._of(hidden)
        gpus = torch.cuda.default_generators
        generator = gpus[hidden.device.index] if hidden.is_cuda else torch.default_generator
        before, thought = generator.get_state(), self._of(hidden)
        if not generator.get_state().equal(before):
            # It draws even when it is scored, so each prompt gets the same draws in any batch.
            places = inputs.positions()[:, : inputs.context.shape[1]].add(1).clamp(min=0)
            seeds, rows = (inputs.context * places**3).sum(dim=1) * 1024 + slot, []
            for row, seed in zip(hidden.split(1), seeds.tolist(), strict=True):
                generator.manual_seed(seed)
                rows.append(self._of(row))
            thought = torch.cat(rows)
            generator.set_state(before)
        return thought

    def _of(self, hidden: Tensor) -> Tensor:
        thought: Tensor = self.module(hidden.clone())  # the module may work in place
        if thought.shape != hidden.shape:
            shapes = f"{list(hidden.shape)}, and not {list(thought.shape)}"
            raise InputError(f"a thought's module must return [row, width], here {shapes}")
        return thought

    def own_parameters(self) -> list[nn.Parameter]:
        return [each for each in self.parameters() if id(each) not in self._borrowed]

    def own_buffers(self) -> list[Tensor]:
        return [each for each in self.buffers() if id(each) not in self._borrowed]

    def own_state(self) -> dict[str, Tensor]:
        """Copies, since a file can't hold one tensor under two names."""
        state = self.module.state_dict(keep_vars=True)
        return {k: v.detach().clone() for k, v in state.items() if id(v) not in self._borrowed}

    def load_own_state(self, state: Mapping[str, Tensor]) -> None:
        saved, built = ({k: list(v.shape) for k, v in s.items()} for s in (state, self.own_state()))
        if saved != built:
            raise InputError(f"the thought was saved with {saved}, and its class builds {built}")
        self.module.load_state_dict(state, strict=False)
