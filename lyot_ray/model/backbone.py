"""What computes: one of transformers' causal models, and the choice of a back end to run it."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from lyot_ray.errors import InputError
from lyot_ray.methods.batch import Batch
from lyot_ray.methods.transfer import to_device
from lyot_ray.model import lora
from lyot_ray.model.agreement import WINDOW, agrees
from lyot_ray.model.architectures import build_other, quietly
from lyot_ray.model.backend import Backend
from lyot_ray.model.changes import Outline
from lyot_ray.model.config import GPT2, WIDE_FROM, ModelConfig
from lyot_ray.model.gpt2 import build_gpt2
from lyot_ray.model.named_weights import distinct_weights
from lyot_ray.model.packed import Packed
from lyot_ray.model.plain import Plain
from lyot_ray.model.pretrained import build_described, windows_of
from lyot_ray.model.stand_ins import StandIns
from lyot_ray.model.tuned import Tuned
from lyot_ray.tasks.vocabulary import Vocabulary

_agreements: dict[tuple[Any, ...], bool] = {}


class Backbone(nn.Module):
    """transformers' own model, as `causal_lm`, with its sizes and its vocabulary."""

    def __init__(
        self, causal_lm: PreTrainedModel, shape: ModelConfig, vocabulary: Vocabulary
    ) -> None:
        super().__init__()
        self.causal_lm: Any = causal_lm
        self.shape, self.vocabulary, self.width = shape, vocabulary, shape.n_embd
        self.takes_shortcuts = True
        """Whether it saves arithmetic. A benchmark's baseline and the count of FLOPs don't."""
        self._may_be_tuned = shape.is_stock_gpt2 and not shape.lora
        self._as_built = Outline(self.body, with_options=self._may_be_tuned)

    @classmethod
    def build(
        cls, shape: ModelConfig, vocabulary: Vocabulary, seed: int = 0, *, to_load: bool = False
    ) -> "Backbone":
        """A model on the CPU, with random weights that depend on its shape and the seed alone.

        `to_load` promises that all but its adapters will be replaced, so those needn't be drawn.
        """
        if to_load and shape.description:
            causal_lm = build_described(shape, seed=None)
        else:
            causal_lm = _causal_lm(shape, vocabulary, seed)
        if shape.lora:
            lora.add_adapters(causal_lm, shape.lora, vocabulary, seed)
        return cls(causal_lm, shape, vocabulary)

    def backend(
        self,
        batch: Batch,
        *,
        every_layer: bool = False,
        runs_straight: bool = False,
        needs_keys: bool = False,
    ) -> Backend:
        """The fastest back end that computes the model as it stands. Only this chooses one.

        `Tuned` explains `runs_straight`. With `needs_keys`, it must build keys and values.
        """
        if not self.is_as_built():
            if self.training and self.causal_lm.is_activation_checkpointing:
                raise InputError(
                    "transformers keeps no cache under gradient checkpointing, so thoughts can't "
                    "be fed back: lower hardware.tokens_at_once instead"
                )
            return Plain(self.causal_lm, batch, every_layer)
        if self._may_be_tuned and self.takes_shortcuts and not needs_keys:
            return Tuned(self.causal_lm, batch, every_layer, runs_straight)
        packs = batch.is_ragged and self.agrees_with(Packed, with_gaps=True)
        backend = (Packed if packs else Plain)(self.causal_lm, batch, every_layer)
        is_worth_it = packs or self.width >= WIDE_FROM or self.shape.lora
        if is_worth_it and self.takes_shortcuts and not torch.compiler.is_compiling():
            backend.stand_ins = StandIns(self.body)
        return backend

    @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
    def is_as_built(self) -> bool:
        return self._as_built.still_holds(self.body)

    def agrees_with(self, kind: type[Backend], *, with_gaps: bool) -> bool:
        """Whether that back end gives this architecture's own results, as a miniature shows."""
        shape = self.shape.miniature().without_adapters()
        key = shape.source() or repr(shape), kind, with_gaps
        if key not in _agreements:
            with quietly(), torch.random.fork_rng(devices=[]), torch.inference_mode(False):
                miniature = _causal_lm(shape, self.vocabulary, seed=0, window=WINDOW)
                # transformers counts a gap toward a window, which these rows may be too short for.
                has_window = any(w < shape.n_positions for w in windows_of(miniature.config))
                is_ruled_out = kind is Plain and with_gaps and has_window
                _agreements[key] = not is_ruled_out and agrees(miniature, kind, with_gaps=with_gaps)
        return _agreements[key]

    def trainable_copy(self) -> Any:
        """A copy of transformers' model, with any adapters merged, all of whose weights train."""
        return self.merged().causal_lm if self.shape.lora else copy.deepcopy(self.causal_lm)

    @torch.no_grad()
    def merged(self) -> "Backbone":
        """A model with no adapters that computes what this one does, which may be itself."""
        if not self.shape.lora:
            return self
        merged = Backbone.build(self.shape.without_adapters(), self.vocabulary, to_load=True)
        merged.to(self.device, self.dtype).train(self.training).load_base(self._without_adapters())
        weights = merged.causal_lm.state_dict()
        for name, change in lora.changes(self.causal_lm):
            weights[name] += change
        return merged

    def embed(self, tokens: Tensor) -> Tensor:
        """The embeddings of any shape of token ids. Padding, which is -1, gets token 0's."""
        embeddings: Tensor = self.embeddings(to_device(tokens, self.device).clamp(min=0))
        return embeddings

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

    def matrices(self) -> list[nn.Parameter]:
        """The weights that Muon steps: all trained matrices but the embeddings' and the head's."""
        tables = nn.Embedding | lora.SpecialEmbeddings
        layers = (each for each in self.body.modules() if not isinstance(each, tables))
        weights = (own for layer in layers for own in layer.parameters(recurse=False))
        return [each for each in weights if each.ndim == 2 and each.requires_grad]

    def trained_parameters(self) -> list[nn.Parameter]:
        return [each for each in self.parameters() if each.requires_grad]

    def base(self) -> dict[str, Tensor]:
        """The weights that adapters leave frozen, under transformers' names."""
        trained = {
            lora.plain_name(k) for k, v in self.causal_lm.named_parameters() if v.requires_grad
        }
        return {
            name: each for name, each in self._without_adapters().items() if name not in trained
        }

    @torch.no_grad()
    def load_base(self, weights: Mapping[str, Tensor]) -> None:
        """Takes a whole model's weights under transformers' names, or only the frozen ones."""
        if lacking := sorted(self.base().keys() - weights.keys()):
            raise InputError(f"the base of the adapters lacks {lacking[0]}")
        for name, each in self._without_adapters().items():
            if name in weights:
                each.copy_(weights[name])

    def _without_adapters(self) -> dict[str, Tensor]:
        weights = distinct_weights(self.causal_lm).items()
        return {lora.plain_name(name): each for name, each in weights if not lora.is_adapters(name)}

    def weights(self) -> dict[str, Tensor]:
        """The body's weights, and any of the head's that aren't tied. Frozen ones are left out."""
        return {name: each.detach() for name, each in self._saved().items()}

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        given, own = ({k: list(v.shape) for k, v in w.items()} for w in (weights, self._saved()))
        if differing := [name for name in given | own if given.get(name) != own.get(name)]:
            name = min(differing)
            raise ValueError(f"{name} is {given.get(name)}, where {own.get(name)} is expected")
        with torch.no_grad():
            for name, each in self._saved().items():
                each.copy_(weights[name])

    def _saved(self) -> dict[str, Tensor]:
        saved: dict[str, Tensor] = dict(self.body.state_dict(keep_vars=True))
        in_body = set(map(id, saved.values()))
        others = self.causal_lm.state_dict(keep_vars=True).items()
        saved |= {f"head.{name}": each for name, each in others if id(each) not in in_body}
        if self.shape.lora:
            return {name: each for name, each in saved.items() if each.requires_grad}
        return saved


def _causal_lm(
    shape: ModelConfig, vocabulary: Vocabulary, seed: int, window: int | None = None
) -> Any:
    if shape.description:
        return build_described(shape, seed, window)
    build = build_gpt2 if shape.architecture == GPT2 else build_other
    return build(shape, vocabulary, seed)
