"""A model with its thought's module and its method's modules, for training and loading alike."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from lyot_ray.errors import InputError, unknown
from lyot_ray.methods.batch import Batch, NewTokens
from lyot_ray.methods.method import Method
from lyot_ray.methods.transfer import to_device
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.backend import Backend
from lyot_ray.model.casting import in_full_precision
from lyot_ray.model.changes import has_hooks
from lyot_ray.model.config import ModelConfig
from lyot_ray.model.mixture import TokenMixture
from lyot_ray.model.rollout import Rollout
from lyot_ray.tasks.tokens import Tokens
from lyot_ray.tasks.vocabulary import Vocabulary

SYMBOLS = ("<|start-latent|>", "<|end-latent|>", "<|latent|>", "[A]", "<eos>")
"""The special tokens that every vocabulary has."""
SAMPLE_STRIDE = 1_000_003
"""How far apart the seeds for torch's generator lie, from one sample of a prompt to the next."""


class Weights(NamedTuple):
    """All of a model's weights. Any that a module borrows from the backbone count only there."""

    backbone: dict[str, Tensor]
    thought: dict[str, Tensor]
    method: dict[str, Tensor]


class LatentModel(nn.Module):
    """A whole model. Its parameters are the backbone's, the thought's and then the method's."""

    def __init__(
        self,
        backbone: Backbone,
        method: Method,
        build_thought: Callable[[Any], nn.Module],
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.method, self._build_thought, self._seed = method, build_thought, seed
        self.backbone = backbone
        self.shape: ModelConfig = backbone.shape
        self.vocabulary: Vocabulary = backbone.vocabulary
        self.width: int = backbone.width
        with _seeded(seed):
            thought = build_thought(backbone.causal_lm)
        if not isinstance(thought, nn.Module):
            raise InputError(f"a thought's build must return a torch.nn.Module, not {thought!r}")
        self.thought = thought.to(backbone.device, backbone.dtype)
        self.own = self._built_modules()
        self.train(backbone.training)

    # What a method calls.

    def start(self, batch: Batch, layers: bool = False) -> Rollout:
        """A rollout of the batch's prompts. With `layers`, it keeps every block's output."""
        if batch.sample is None:
            return Rollout(self, batch, self.backend(batch, every_layer=layers))
        # A prompt's samples share one pass over it.
        _, first, rows = np.unique(
            batch.host.prompt, axis=0, return_index=True, return_inverse=True
        )
        return self.start(replace(batch[first], sample=None), layers).shared_out(rows, batch)

    def think(self, batch: Batch | Rollout, layers: bool = False) -> Rollout:
        """The rollout after the method's `think`: a new one for a batch, or the one given."""
        rollout = batch if isinstance(batch, Rollout) else self.start(batch, layers)
        batch, name = rollout.batch, type(self.method).__name__
        before = rollout.thought_count
        if self.method.thinks_about(batch) and self.method.think(rollout, batch) is not None:  # type: ignore[func-returns-value]
            raise InputError(
                f"{name}.think must return nothing: it gives its thoughts to `rollout.add`"
            )
        if (added := rollout.thought_count - before) > batch.thoughts:
            raise InputError(
                f"{name}.think added {added} thoughts, where batch.thoughts is {batch.thoughts}: "
                "the option `thoughts` sets that number, and `eval --thoughts` and the probes "
                "change it"
            )
        rollout.finish_suffix()
        return rollout

    def embed(self, tokens: Tensor) -> Tensor:
        return self.backbone.embed(tokens)

    def token(self, symbol: str) -> int:
        if symbol not in SYMBOLS:
            raise unknown("special token", symbol, SYMBOLS)
        return self.vocabulary[symbol]

    def spell(self, text: str, rows: int) -> Tensor | None:
        """[row, token]: that text in each of so many rows, or None with no tokenizer."""
        if not isinstance(self.vocabulary, Tokens):
            return None
        tokens = self.vocabulary.tokenizer.encode(text, add_special_tokens=False).ids
        return self.to_device(torch.tensor(tokens, dtype=torch.long)).expand(rows, -1)

    def to_device(self, values: Any) -> Tensor:
        """An array or a tensor on the model's device. The host doesn't wait for the copy."""
        on_device: Tensor = to_device(values, self.device)
        return on_device

    @property
    def marker_length(self) -> int:
        """How many tokens of `batch.answer` stand before the answer itself."""
        return self.vocabulary.marker_length

    def logits(self, states: Tensor) -> Tensor:
        return in_full_precision(self.backbone.head, states, self.dtype)

    @property
    def causal_lm(self) -> Any:
        return self.backbone.causal_lm

    @property
    def device(self) -> torch.device:
        return self.backbone.device

    @property
    def dtype(self) -> torch.dtype:
        return self.backbone.dtype

    # What a rollout calls.

    def backend(self, batch: Batch, *, every_layer: bool = False, **options: bool) -> Backend:
        """The method's own back end if it has one, and otherwise the backbone's choice."""
        if kind := self.method.own_backend():
            own: Backend = kind(self.causal_lm, batch, every_layer)
            return own
        return self.backbone.backend(batch, every_layer=every_layer, **options)

    def most_new_tokens(self, limits: NewTokens) -> int:
        if not self.vocabulary.has_tokenizer:
            return limits.total
        return 0 if limits.steps is None else self.shape.max_new_tokens or limits.total

    def thought_of(self, hidden: Tensor, batch: Batch, position: int) -> Tensor:
        """[row, width]: the input that follows a position, given its final hidden state."""
        module = self.thought
        if type(module) is nn.Identity and not has_hooks(module):
            return hidden
        if self.training and isinstance(module, TokenMixture) and module.teacher_forcing:
            return module.of_labels(batch.valid[:, position])  # stage k is read at position k
        if self.training:
            return self._checked_thought(hidden)
        generator = generator_of(hidden.device)
        before, thought = generator.get_state(), self._checked_thought(hidden)
        if generator.get_state().equal(before):
            return thought
        # It draws even when it is scored, so each prompt gets the same draws in any batch.
        places = torch.arange(1, batch.context.shape[1] + 1, device=hidden.device)
        places = (places - batch.padding[:, None]).clamp(min=0)
        seeds, rows = (batch.context * places**3).sum(dim=1) * 1024 + position, []
        if batch.sample is not None:  # a generator on the CPU reads only a seed's lower half
            seeds = seeds + torch.as_tensor(batch.sample, device=seeds.device) * SAMPLE_STRIDE
        for row, seed in zip(hidden.split(1), seeds.tolist(), strict=True):
            generator.manual_seed(seed)
            rows.append(self._checked_thought(row))
        generator.set_state(before)
        return torch.cat(rows)

    def _checked_thought(self, hidden: Tensor) -> Tensor:
        thought: Tensor = self.thought(hidden.clone())  # the module may work in place
        if thought.shape != hidden.shape:
            shapes = f"{list(hidden.shape)}, and not {list(thought.shape)}"
            raise InputError(f"a thought's module must return [row, width], here {shapes}")
        return thought

    # Weights.

    def added_parameters(self) -> list[nn.Parameter]:
        """The parameters that aren't the backbone's."""
        return list(self.parameters())[len(list(self.backbone.parameters())) :]

    def added_buffers(self) -> list[Tensor]:
        return list(self.buffers())[len(list(self.backbone.buffers())) :]

    def weights(self) -> Weights:
        return Weights(self.backbone.weights(), self._state(self.thought), self._state(self.own))

    def load_weights(self, weights: Weights) -> None:
        self.backbone.load_weights(weights.backbone)
        self.load_thought(weights.thought)
        self.load_modules(weights.method)

    def load_thought(self, state: Mapping[str, Tensor]) -> None:
        self._load(self.thought, state, "the thought")

    def load_modules(self, state: Mapping[str, Tensor]) -> None:
        self._load(self.own, state, "the method")

    def take_modules(self, state: Mapping[str, Tensor]) -> None:
        """Loads the method's modules from among those that another method trained."""
        needed = {key.partition(".")[0] for key in self._state(self.own)}
        if lacking := sorted(needed - {key.partition(".")[0] for key in state}):
            raise InputError(
                f"{self.method.name} needs the module {lacking[0]}, which this model hasn't trained"
            )
        self.load_modules({k: v for k, v in state.items() if k.partition(".")[0] in needed})

    def restart_modules(self) -> None:
        """Starts the method's modules anew, as they may copy the backbone's weights."""
        self.load_modules(self._state(self._built_modules()))

    def copy(self, *, shares_memory: bool = False) -> Self:
        """The modules are built anew, as a copy of one could still call this backbone.

        It shares the frozen weights. With `shares_memory` it shares all, but for their gradients.
        """
        shared: dict[int, Any] = {id(self.vocabulary): self.vocabulary}
        for each in self.backbone.parameters():
            if shares_memory or not each.requires_grad:
                shared[id(each)] = nn.Parameter(each.detach(), each.requires_grad)
        backbone = copy.deepcopy(self.backbone, shared)
        model = type(self)(backbone, self.method, self._build_thought, self._seed)
        model.load_thought(self._state(self.thought))
        model.load_modules(self._state(self.own))
        return model

    def _built_modules(self) -> nn.Module:
        backbone, name = self.backbone, f"{type(self.method).__name__}.modules"
        was_as_built = backbone.is_as_built()
        with _seeded(self._seed + 1):
            modules = self.method.modules(backbone)
        if not isinstance(modules, Mapping):
            raise InputError(f"{name} must return a dict, and not a {type(modules).__name__}")
        if was_as_built and not backbone.is_as_built():
            raise InputError(f"{name} may keep or copy parts of the model, but not change them")
        own = nn.Module()
        for key, module in modules.items():
            if not isinstance(module, nn.Module | nn.Parameter):
                raise InputError(
                    f"{name} must give a torch.nn.Module or Parameter for each name, and its "
                    f"{key!r} is a {type(module).__name__}"
                )
            if not str(key).isidentifier() or hasattr(own, key):
                raise InputError(f"{name} can't have the name {key!r}, as model.own.NAME reads it")
            setattr(own, key, module)
        return own.to(backbone.device, backbone.dtype)

    def _state(self, module: nn.Module) -> dict[str, Tensor]:
        """Copies of a module's own tensors, since a file can't hold one under two names."""
        borrowed = set(map(id, (*self.backbone.parameters(), *self.backbone.buffers())))
        state = module.state_dict(keep_vars=True).items()
        return {name: each.detach().clone() for name, each in state if id(each) not in borrowed}

    def _load(self, module: nn.Module, state: Mapping[str, Tensor], whose: str) -> None:
        saved, built = (
            {name: list(each.shape) for name, each in tensors.items()}
            for tensors in (state, self._state(module))
        )
        if saved != built:
            differing = [name for name in saved | built if saved.get(name) != built.get(name)][:3]
            then, now = ({k: v[k] for k in differing if k in v} for v in (saved, built))
            raise InputError(f"{whose} was saved with {then}, and its class builds {now}")
        module.load_state_dict(state, strict=False)


def generator_of(device: torch.device) -> torch.Generator:
    if device.type == "cuda":
        return torch.cuda.default_generators[device.index]
    return torch.default_generator


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
