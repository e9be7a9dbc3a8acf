"""Refuses a user's class that would train, but do something else than it says."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor, nn

from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import InputError
from lyot_ray.fingerprint.values import Hasher
from lyot_ray.methods.batch import Batch
from lyot_ray.training.dry_run import LATER_STEP, DryRun
from lyot_ray.training.method_checks import check_method
from lyot_ray.training.objective import LOSS
from lyot_ray.training.process import process_prepared
from lyot_ray.training.state import RunState

UNCALLED = {"lesson": "collate", "exam": "evaluation_batches"}
"""Names that a method may take for hooks, with the hooks that do those jobs."""
NO_STATE = (
    "so a resumed run would differ: keep no state, and draw only from `rng` or torch's generator. "
    "A loss may take `step`, and a module may count in a buffer"
)


def check_users_classes(config: RunConfig) -> RunState:
    """Returns the state after an epoch in miniature."""
    _check_overrides(config)
    dry_run = DryRun(config)
    with process_prepared(dry_run.config):
        going_on = dry_run.after_an_epoch()
        (resumed := RunState.initial(dry_run.config)).restore(going_on.checkpoint())
        losses, others, kept = [], [], []
        for state in (going_on, resumed):
            others.append([dry_run.validation_loss(state), config.stage_after(state.history)])
            losses.append(dry_run.losses(state, config.layout.last_stage, LATER_STEP)[LOSS])
            parts = config.own_parts()
            kept.append([Hasher(type(part)).digest(part.__pydantic_private__) for part in parts])
            np.random.random()  # noqa: NPY002  (scoring mustn't depend on it)
        for part, then, now in zip(parts, *kept, strict=True):
            if then != now:
                raise InputError(f"{type(part).__name__} changes itself with each call, {NO_STATE}")
        first, again = ([loss.item(), *other] for loss, other in zip(losses, others, strict=True))
        if not np.allclose(first, again, rtol=1e-6, atol=0, equal_nan=True):
            raise InputError(f"the same rows and weights gave another result, {NO_STATE}")
        _check_weights(losses, going_on, resumed)
        _check_asking(dry_run)
        check_method(dry_run)
    return going_on


def _check_overrides(config: RunConfig) -> None:
    for name, called in UNCALLED.items():
        if callable(getattr(config.curriculum, name, None)):
            kind = type(config.curriculum).__name__
            raise InputError(f"nothing would call {kind}.{name}: override `{called}` instead")


def _check_weights(losses: list[Tensor], *states: RunState) -> None:
    """A tensor that asks for a gradient in both losses is held somewhere, and so is a weight."""
    trained = {weight for state in states for weight in state.optimizer.parameters}
    first, again = (set(_leaves(loss)) - trained for loss in losses)
    if strays := [each for each in first if isinstance(each, nn.Parameter) or each in again]:
        raise InputError(
            f"a weight of shape {list(strays[0].shape)} would never be trained. Only a thought's "
            "module and a method's `modules` have weights, as attributes or in an nn.ModuleList; "
            "freeze any other with requires_grad_(False)"
        )


def _leaves(loss: Tensor) -> Iterator[Tensor]:
    nodes, seen = [loss.grad_fn], set()
    for node in nodes:
        if node is not None and node not in seen:
            seen.add(node)
            nodes += [earlier for earlier, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable


def _check_asking(dry_run: DryRun) -> None:
    """After training, a model gets its curriculum's prompt, and the usual thoughts after it."""
    method, layout = dry_run.config.method, dry_run.config.layout
    tasks = dry_run.validation[:16]
    scored = method.evaluation_batches(tasks, layout, np.random.default_rng(1))[-1]
    thoughts = method.thought_counts(tasks, layout.last_stage, layout)

    def read(batch: Batch, row: int) -> list[list[int]]:
        seen = slice(batch.label_positions[row, -1] + 1)
        parts = batch.context[row, batch.padding[row] :], batch.suffix[row, seen]
        return [part.tolist() for part in (*parts, batch.is_thought[row, seen])]

    asked = method.prompt_batch(tasks[::-1], thoughts[::-1], layout)[::-1]
    if any(read(scored, row) != read(asked, row) for row in range(len(tasks))):
        raise InputError(
            f"{type(method).__name__} asks for the answer in a way that `eval` and `predict` "
            "couldn't repeat: `encode` may change the prompt by the task alone, and nothing after "
            "it; override `collate` for what only training sees"
        )
