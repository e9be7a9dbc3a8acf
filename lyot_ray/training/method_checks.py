"""Refuses a user's method whose scores would be those of something else than it trains."""

import difflib
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import wraps
from typing import Any
from unittest.mock import patch

import numpy as np
from torch import Tensor

from lyot_ray.config.losses import CrossEntropy
from lyot_ray.config.thoughts import Hidden
from lyot_ray.errors import InputError, warn
from lyot_ray.evaluation.predicting import MIXES_ROWS, depends_on_batch, generated, predict
from lyot_ray.fingerprint.code import is_library_file
from lyot_ray.methods.curriculum import Curriculum
from lyot_ray.model.latent import LatentModel
from lyot_ray.model.rollout import Rollout
from lyot_ray.settings import is_ours
from lyot_ray.training.dry_run import LATER_STEP, ROWS, DryRun
from lyot_ray.training.objective import LOSS
from lyot_ray.training.process import seed_generators
from lyot_ray.training.state import RunState
from lyot_ray.training.supervision import TrainingModel

STEPS = (0, LATER_STEP, 10**7)
"""The steps that a loss is tried at, as it may bring in a module late."""
HOOKS = ("think", "modules", "loss", "predict")
WAITING_CALLS = ("generate", "is_right")


def check_method(dry_run: DryRun) -> None:
    method = dry_run.config.method
    _warn_of_misspelt_hooks(type(dry_run.config.curriculum))
    is_known = is_ours(method.loss) and is_ours(method.modules) and not method.has_own_inference()
    if is_known:
        return
    _check_training(dry_run)
    if not isinstance(method, Curriculum):
        _check_mean(dry_run)
    if method.has_own_inference():
        _check_inference(dry_run)
    # A curriculum's loss has always been free to read values.
    if not method.reads_values and (method.has_own_think() or not isinstance(method, Curriculum)):
        check_devices(dry_run)


def _warn_of_misspelt_hooks(kind: type) -> None:
    written = {name for base in kind.__mro__ if not is_ours(base) for name in vars(base)}
    if not written.isdisjoint(HOOKS):  # which may call the others
        return
    for name in sorted(written & vars(kind).keys()):
        if callable(getattr(kind, name, None)) and not name.startswith("_"):
            for hook in difflib.get_close_matches(name, HOOKS, n=1, cutoff=0.75):
                warn(f"{kind.__name__}.{name} is no hook: did you mean `{hook}`?")


def _check_mean(dry_run: DryRun) -> None:
    """A sum over the rows would change with the workers and with the parts of a batch."""
    batch, objective = dry_run.batch(0), dry_run.state.objective()
    twice = batch[np.tile(np.arange(len(batch)), 2)]
    ratios = []
    for step in STEPS[:2]:
        seed_generators(step)
        once, doubled = (objective(each.to("cpu"), step)[LOSS].item() for each in (batch, twice))
        ratios.append(doubled / (once or 1))
    if np.allclose(ratios, 2, rtol=0.1):
        raise InputError(
            f"{type(dry_run.config.method).__name__}.loss doubles with the rows, so it would "
            "depend on the workers and on hardware.tokens_at_once: take a mean over the rows"
        )


def _check_training(dry_run: DryRun) -> None:
    config, model = dry_run.config, dry_run.state.model
    method, name = model.method, type(model.method).__name__
    watched: dict[str, tuple[type, str]] = {
        "think": (type(method), "think"),
        "vectors": (Rollout, "_add_thoughts"),
        "thought": (LatentModel, "thought_of"),
        "loss": (TrainingModel, "_losses"),
    }
    has_own_inference, thoughts = method.has_own_inference(), method.most_thoughts(config.layout)
    with _spying(watched) as called:
        for step in STEPS:
            loss = dry_run.losses(dry_run.state, config.layout.last_stage, step)[LOSS]
            if not loss.isfinite() and not isinstance(method, Curriculum):
                raise InputError(f"{name}.loss is {loss.item()} on a few rows, at step {step}")
            loss.backward()
    added = set(model.added_parameters()) - set(model.thought.parameters())
    own = model.own.named_parameters()
    untrained = [key for key, each in own if each in added and _lacks_gradient(each)]
    dry_run.state.optimizer.clear_gradients()

    if not has_own_inference and "think" not in called and (thoughts or "vectors" in called):
        raise InputError(
            f"{name}.loss never calls model.think, and the class has no `think` of its own, so it "
            "would be scored by another procedure than it trains: put its thinking in `think`"
        )
    if thoughts and not config.thought.is_hidden_state() and "thought" not in called:
        raise InputError(
            f"{name} would ignore thought={config.thought.name}, as it never calls "
            "rollout.to_thought"
        )
    if not is_ours(config.loss.__call__) and "loss" not in called:
        raise InputError(
            f"{name}.loss would ignore loss={config.loss.name}, as it never calls model.text_loss"
        )
    if untrained and thoughts:
        raise InputError(
            f"{name}.loss gives no gradient to {untrained[0]} of its `modules`, which would never "
            "be trained: use it, or freeze it with requires_grad_(False)"
        )


def _lacks_gradient(parameter: Tensor) -> bool:
    return parameter.requires_grad and parameter.grad is None


def _check_inference(dry_run: DryRun) -> None:
    """A prompt's result may depend on no other row, and its thoughts must follow the batch's."""
    model, batch = dry_run.state.ema, dry_run.evaluator(2 * ROWS).batches[-1]
    name = type(model.method).__name__
    together, has_drawn = generated(model, batch)
    if not has_drawn and depends_on_batch(model, batch, together):
        raise InputError(f"{name} {MIXES_ROWS}")
    if not isinstance(model.method, Curriculum) and batch.thoughts > 1:
        fewer = predict(model, replace(batch, thoughts=1)).thoughts.max()
        if fewer > 1:
            raise InputError(f"{name}.predict adds {fewer} thoughts, where batch.thoughts is 1")


def check_devices(dry_run: DryRun) -> None:
    """Takes a step on the `meta` device, whose tensors have no values and mix with no others."""
    usual = {"loss": CrossEntropy(), "thought": Hidden(), "precision": "float32"}
    config = dry_run.config.model_copy(update=usual | {"weight_average": None})
    state = RunState.initial(config)
    state.model.to("meta")
    batch = dry_run.batch(config.layout.last_stage).to("meta")
    try:
        state.objective()(batch, LATER_STEP)[LOSS].backward()
    except (RuntimeError, NotImplementedError, TypeError) as error:
        if line := _line_at_fault(error):
            raise InputError(
                f"{type(config.method).__name__} would fail or wait on a GPU, at `{line}` "
                f"({str(error).splitlines()[0]}): make tensors with device=model.device, and if it "
                "must read values, set `reads_values = True`"
            ) from None


def _line_at_fault(error: Exception) -> str | None:
    """The user's line that raised, or None if it was the architecture's own code."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [index for index, frame in enumerate(frames) if not is_library_file(frame.filename)]
    if not own:
        return None
    deeper = frames[own[-1] + 1 :]
    is_called = bool(deeper) and deeper[0].name in WAITING_CALLS
    if not is_called and any("transformers" in frame.filename for frame in deeper):
        return None
    return frames[own[-1]].line or f"line {frames[own[-1]].lineno} of {frames[own[-1]].name}"


@contextmanager
def _spying(functions: dict[str, tuple[type, str]]) -> Iterator[set[str]]:
    """Collects the keys of the functions that are called, and leaves what they do as it is."""
    called: set[str] = set()

    def noting(key: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            called.add(key)
            return function(*arguments, **options)

        return call

    with ExitStack() as stack:
        for key, (kind, name) in functions.items():
            owner = next(base for base in kind.__mro__ if name in vars(base))
            stack.enter_context(patch.object(owner, name, noting(key, getattr(owner, name))))
        yield called
