"""Whether an architecture computes through our loops what its own forward does."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from lyot_ray.errors import InputError
from lyot_ray.methods.batch import Batch
from lyot_ray.model.agreement import agrees, loop_for
from lyot_ray.model.architectures import quietly
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.config import ModelConfig
from lyot_ray.model.inputs import Inputs
from lyot_ray.model.plain import Plain
from lyot_ray.tasks.vocabulary import Vocabulary

PADDING, CONTEXT, LONGEST_ROW = 2, 6, 1024
LOGIT_GAIN = 100.0
SHORTEST_TRIAL = 16


def check_architecture(shape: ModelConfig, vocabulary: Vocabulary) -> None:
    """Raises with the reason. Many ignore what they can't take, so each answer is compared."""
    setting = "pretrained" if shape.pretrained else "architecture"
    try:
        with quietly(), torch.random.fork_rng(devices=[]):
            # What no setting can mend is named first.
            plain = shape.miniature().model_copy(update={"final_gain": 1, "dropout": 0.0})
            _try(_with_large_logits(plain, vocabulary))
            Backbone.build(shape.miniature(), vocabulary)
            _try_options(plain, vocabulary)
            if not _runs_several_rows(plain, vocabulary):
                raise InputError(
                    "with its cache and several padded rows, it computes other states than for "
                    "each row alone"
                )
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        if shape.pretrained and not isinstance(error, InputError):
            cause = f"a narrow copy of it, which lyot-ray tries its loops on, fails ({cause})"
        elif not isinstance(error, InputError):
            cause = f"it fails at these sizes, which model.options may mend ({cause})"
        raise InputError(f"model.{setting}={getattr(shape, setting)} can't run: {cause}") from None


def _runs_several_rows(shape: ModelConfig, vocabulary: Vocabulary) -> bool:
    if shape.pretrained:
        return loop_for(shape) is not None
    is_exempt = shape.looped or shape.n_positions < SHORTEST_TRIAL
    return is_exempt or agrees(Backbone.build(shape, vocabulary).causal_lm, Plain)


def _with_large_logits(shape: ModelConfig, vocabulary: Vocabulary) -> Backbone:
    """As a trained model has, so that a cap on them shows."""
    backbone = Backbone.build(shape, vocabulary).eval()
    backbone.head.register_forward_hook(lambda _, __, logits: logits * LOGIT_GAIN)
    return backbone


def _try_options(shape: ModelConfig, vocabulary: Vocabulary) -> None:
    """Each must change what the model computes, unless it only repeats a default."""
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
    advice = (
        ", which lyot-ray doesn't do" if backbone.shape.pretrained else "; see its model.options"
    )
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
            found = backbone.states(_one_thought(tokens[0].tolist(), padding))[:, -1]
        except (TypeError, ValueError, AttributeError, RuntimeError) as error:
            raise InputError(f"{problem} ({error})") from None
        check(found, wanted, problem)
    backbone.head(found).sum().backward()
    for name, parameter in backbone.causal_lm.named_parameters():
        if parameter.grad is None:
            raise InputError(f"its weight {name} would never be trained")


def _one_thought(tokens: list[int], padding: int) -> Inputs:
    context, tail = np.array([[0] * padding + tokens[:CONTEXT]]), np.array([tokens[CONTEXT:]])
    unused = np.zeros((1, 1), np.int64)
    is_thought = np.array([[False, True]])
    return Inputs.of(
        Batch(context, np.array([padding]), tail, is_thought, unused + 1, unused, unused > 0)
    )
