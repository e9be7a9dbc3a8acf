"""A run's arithmetic, counted on a sample of its rows."""

from collections.abc import Callable
from typing import Any

from torch.utils.flop_counter import flop_registry

from lyot_ray.methods.batch import Batch
from lyot_ray.model.private import private
from lyot_ray.model.products import ATTENTION, ONEDNN_LINEAR, TorchDispatchMode, fast_products
from lyot_ray.training.data import RunData
from lyot_ray.training.objective import LOSS, Objective
from lyot_ray.training.process import callers_settings_kept, seed_generators
from lyot_ray.training.state import RunState

SAMPLE_ROWS = 8
_COUNTED: dict[str, int] = {}


def flops(work: Callable[[], object]) -> int:
    """The FLOPs of matrix products, by torch's own formulas."""
    with _Counter() as counter:
        work()
    return counter.total


def _attention(products: int, query: int) -> Callable[..., int]:
    return lambda *given, **_: 2 * products * given[query].numel() * given[query + 1].shape[2]


class _Counter(TorchDispatchMode):
    """torch's own counter also follows each module, which takes longer than a thin pass does."""

    def __init__(self) -> None:
        super().__init__()
        self.total = 0
        attention = f"torch:ops.aten.{ATTENTION}"
        self._formulas: dict[Any, Callable[..., int]] = {
            **flop_registry,
            private(attention): _attention(2, query=0),
            private(f"{attention}_backward"): _attention(5, query=1),
            ONEDNN_LINEAR: lambda rows, weight, *_, **__: 2 * rows.numel() * len(weight),
        }

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if formula := self._formulas.get(func.overloadpacket):
            self.total += formula(*args, **(kwargs or {}), out_val=result)
        return result


class Arithmetic:
    """An epoch's FLOPs: those of its method's own loss on its first rows, scaled to all tokens."""

    def __init__(self) -> None:
        self._sample: Batch | None = None
        self._tokens = 0

    def add(self, batch: Batch) -> None:
        if self._sample is None:
            self._sample = batch[:SAMPLE_ROWS]
        self._tokens += _computed_tokens(batch)

    def total(self, state: RunState, stage: int, step: int) -> float:
        """A method's work may depend on its weights and its step, so these are the epoch's last."""
        config, sample = state.config, self._sample
        assert sample is not None
        is_spelled_out = sample.weights is not None
        is_steady = config.method.has_static_step() and (sample.is_ragged or is_spelled_out)
        if is_steady and sample.is_ragged:  # the same rows in each epoch, so one count serves all
            sample = next(RunData(config).blocks(1, stage))[:SAMPLE_ROWS].to(state.model.device)
        sample = sample[sample.parts(config.tokens_at_once)[0]]
        if not is_steady:
            count = _step_flops(state, sample, step)
        else:
            shapes = [_shape(each) for each in (sample, *sample.others)]
            key = repr((config.model, config.thought, config.curriculum, config.loss, shapes))
            if key not in _COUNTED:
                _COUNTED[key] = _step_flops(state, sample, step)
            count = _COUNTED[key]
        return count * self._tokens / _computed_tokens(sample)


def _step_flops(state: RunState, batch: Batch, step: int) -> int:
    """The FLOPs of a forward and a backward pass, on a copy, so that the run stays as it was.

    It takes no truncation and no shortcuts, whose savings would pass for a method's.
    """
    whole = {"backprop_passes": None, "precision": "float32"}
    with callers_settings_kept():
        seed_generators(step)
        model = state.model.copy(shares_memory=True)
        model.backbone.eval().takes_shortcuts = False
        objective = Objective(model, state.config.model_copy(update=whole))
        with fast_products(model.shape, model.device):
            return flops(lambda: objective(batch, step)[LOSS].backward())


def _computed_tokens(batch: Batch) -> int:
    if batch.is_ragged:
        return int(batch.training_tokens.sum())
    rows = batch, *batch.others
    return len(batch) * sum(each.context.shape[1] + each.suffix.shape[1] for each in rows)


def _shape(batch: Batch) -> tuple[object, ...]:
    sizes = [each.shape for each in batch.arrays().values()]
    if batch.is_ragged:  # the work then depends on each row's length
        rows = batch.on_host
        texts = (rows.steps.tolist(), rows.answer.tolist()) if batch.weights is None else None
        return sizes, batch.placeholders, batch.lengths.tolist(), batch.ends.tolist(), texts
    return sizes, batch.placeholders
