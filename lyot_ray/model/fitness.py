"""Whether an architecture computes through our loops what its own forward does."""

import warnings

import numpy as np
import torch
from transformers.utils import logging

from lyot_ray.curricula.batch import Batch
from lyot_ray.errors import InputError
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.config import ModelConfig
from lyot_ray.model.inputs import Inputs
from lyot_ray.tasks.vocabulary import Vocabulary

PADDING, CONTEXT = 2, 6


def check_architecture(shape: ModelConfig, vocabulary: Vocabulary) -> None:
    """Raises with the reason. Many ignore what they can't take, so each answer is compared."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
            # What no setting can mend is named first.
            _try(Backbone.build(shape.model_copy(update={"final_gain": 1}), vocabulary).eval())
            Backbone.build(shape, vocabulary)
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        if not isinstance(error, InputError):
            cause = f"it fails at these sizes, which model.options may mend ({cause})"
        raise InputError(f"model.architecture={shape.architecture} can't run: {cause}") from None
    finally:
        logging.set_verbosity(verbosity)


def _try(backbone: Backbone) -> None:
    tokens = torch.arange(1, CONTEXT + 3)[None]
    embedded = backbone.embeddings(tokens)
    expected = backbone.causal_lm(tokens, use_cache=False).logits

    def check(found: torch.Tensor, wanted: torch.Tensor, problem: str) -> None:
        if found.shape != wanted.shape or not torch.allclose(found, wanted, atol=1e-3):
            raise InputError(problem)

    states = backbone.body(input_ids=tokens, use_cache=False).last_hidden_state
    check(backbone.head(states), expected, "it scales or caps its logits; see its model.options")
    try:
        found = backbone.body(inputs_embeds=embedded, use_cache=False).last_hidden_state
    except (TypeError, ValueError) as error:
        raise InputError(f"it takes no embeddings ({error})") from None
    check(found, states, "it doesn't take embeddings as it takes tokens")
    early = backbone.body(input_ids=tokens[:, :-1], use_cache=False).last_hidden_state
    check(early, states[:, :-1], "a token sees those after it")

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
        Batch(context, np.array([padding]), tail, is_thought, unused, unused, unused > 0)
    )
