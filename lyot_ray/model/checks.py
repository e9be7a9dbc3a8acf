"""Whether an architecture computes through our back ends what its own forward does."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lyot_ray.errors import InputError
from lyot_ray.methods.batch import Batch
from lyot_ray.methods.choice import method_for
from lyot_ray.methods.labelled import Ring
from lyot_ray.model.architectures import quietly
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.config import ModelConfig
from lyot_ray.model.latent import LatentModel
from lyot_ray.model.packed import Packed
from lyot_ray.model.plain import Plain
from lyot_ray.tasks.vocabulary import Vocabulary

PADDING, CONTEXT, LONGEST_ROW = 2, 6, 1024
LOGIT_GAIN = 100.0
SHORTEST_TRIAL = 16


def check_architecture(shape: ModelConfig, vocabulary: Vocabulary) -> None:
    """Raises with the reason. Many ignore what they can't take, so each answer is compared."""
    try:
        with quietly(), torch.random.fork_rng(devices=[]):
            # What no setting can mend is named first.
            plain = shape.miniature().without_adapters()
            plain = plain.model_copy(update={"final_gain": 1, "dropout": 0.0})
            _try(backbone := _with_large_logits(plain, vocabulary))
            Backbone.build(shape.miniature(), vocabulary)
            _try_options(plain, vocabulary)
            if not _runs_several_rows(backbone):
                raise InputError(
                    "with its cache and several padded rows, it computes other states than for "
                    "each row alone"
                )
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        if shape.description and not isinstance(error, InputError):
            cause = f"a narrow copy of it, which lyot-ray tries its loops on, fails ({cause})"
        elif not isinstance(error, InputError):
            cause = f"it fails at these sizes, which model.options may mend ({cause})"
        raise InputError(f"{shape.named_by} can't run: {cause}") from None


def _runs_several_rows(backbone: Backbone) -> bool:
    if backbone.shape.looped or backbone.shape.n_positions < SHORTEST_TRIAL:
        return True
    if backbone.vocabulary.has_tokenizer and backbone.agrees_with(Packed, with_gaps=True):
        return True
    return backbone.agrees_with(Plain, with_gaps=False)


def _with_large_logits(shape: ModelConfig, vocabulary: Vocabulary) -> Backbone:
    """A model whose logits are as large as a trained one's, so that a cap on them shows."""
    backbone = Backbone.build(shape, vocabulary).eval()
    backbone.head.register_forward_hook(lambda _, __, logits: logits * LOGIT_GAIN)
    return backbone


def _try_options(shape: ModelConfig, vocabulary: Vocabulary) -> None:
    """Each option must change what the model computes, unless it only repeats a default."""
    tokens = torch.arange(min(shape.n_positions, LONGEST_ROW))[None] % len(vocabulary)

    def behaviour(options: Mapping[str, Any]) -> tuple[dict[str, Any], list[Any]]:
        backbone = _with_large_logits(shape.model_copy(update={"options": options}), vocabulary)
        torch.default_generator.manual_seed(0)
        output = backbone.train().causal_lm(tokens, use_cache=False).logits
        return backbone.causal_lm.config.to_dict(), output.tolist()

    options = shape.options or {}
    logits = behaviour(options)[1] if options else []
    for name in options:
        try:
            config, without = behaviour({k: v for k, v in options.items() if k != name})
        except Exception:  # so it has an effect
            continue
        if without == logits and config.get(name) != options[name]:
            raise InputError(f"model.options.{name} has no effect beside its other settings")


def _try(backbone: Backbone) -> None:
    tokens = torch.arange(1, CONTEXT + 3)[None]
    embedded = backbone.embeddings(tokens)
    expected = backbone.causal_lm(tokens, use_cache=False).logits

    def check(found: torch.Tensor, wanted: torch.Tensor, problem: str) -> None:
        if found.shape != wanted.shape or not torch.allclose(found, wanted, atol=1e-3):
            raise InputError(problem)

    states = backbone.body(input_ids=tokens, use_cache=False).last_hidden_state
    advice = "; see its model.options"
    if backbone.shape.description:  # a saved config takes no options
        advice = ", which lyot-ray doesn't do"
    check(backbone.head(states), expected, f"it scales or caps its logits{advice}")
    try:
        found = backbone.body(inputs_embeds=embedded, use_cache=False).last_hidden_state
    except (TypeError, ValueError) as error:
        raise InputError(f"it takes no embeddings ({error})") from None
    check(found, states, "it doesn't take embeddings as it takes tokens")
    early = backbone.body(input_ids=tokens[:, :-1], use_cache=False).last_hidden_state
    check(early, states[:, :-1], "a token sees those after it")

    again = backbone.train().body(input_ids=tokens, use_cache=False).last_hidden_state
    check(again, states, "it drops values at random whatever model.dropout says; see its options")
    backbone.eval()

    is_looped = backbone.shape.looped
    given = embedded[:, : CONTEXT + 1]
    given = given + states[:, :-1] if is_looped else torch.cat([given, states[:, -2:-1]], dim=1)
    wanted = backbone.body(inputs_embeds=given, use_cache=False).last_hidden_state[:, -1]
    for padding, problem in {0: "it takes no cache", PADDING: "it takes no padded rows"}.items():
        try:
            found = _after_one_thought(backbone, tokens[0].tolist(), padding)
        except (TypeError, ValueError, AttributeError, RuntimeError) as error:
            raise InputError(f"{problem} ({error})") from None
        check(found, wanted, problem)
    backbone.head(found).sum().backward()
    for name, parameter in backbone.causal_lm.named_parameters():
        if parameter.grad is None:
            raise InputError(f"its weight {name} would never be trained")


def _after_one_thought(backbone: Backbone, tokens: list[int], padding: int) -> Tensor:
    context, suffix = np.array([[0] * padding + tokens[:CONTEXT]]), np.array([tokens[CONTEXT:]])
    unused, is_thought = np.zeros((1, 1), np.int64), np.array([[False, True]])
    labels = unused + 1, unused, unused > 0
    is_ragged = backbone.vocabulary.has_tokenizer
    batch = Batch(context, np.array([padding]), suffix, is_thought, *labels, is_ragged=is_ragged)
    method = method_for(Ring(), on_text=False, looped=backbone.shape.looped)
    return LatentModel(backbone, method, nn.Identity).think(batch.to("cpu")).state
