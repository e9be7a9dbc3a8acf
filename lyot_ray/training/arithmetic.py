"""A run's arithmetic, by torch's own counter."""

import math
from collections.abc import Callable

from torch.utils.flop_counter import FlopCounterMode

from lyot_ray.methods.batch import Batch
from lyot_ray.model.private import private
from lyot_ray.model.products import ONEDNN_LINEAR, fast_products
from lyot_ray.training.objective import LOSS, Objective
from lyot_ray.training.process import callers_settings_kept, seed_generators
from lyot_ray.training.state import RunState

SAMPLE_ROWS = 8
_COUNTED: dict[str, int] = {}


def flops(work: Callable[[], object]) -> int:
    """The FLOPs of matrix products, with two kernels for the CPU that torch leaves out."""

    def attention(products: int, query: int) -> Callable[..., int]:
        return lambda *shapes, **_: 2 * products * math.prod(shapes[query]) * shapes[query + 1][2]

    name = "torch:ops.aten._scaled_dot_product_flash_attention_for_cpu"
    fused = {
        private(name): attention(2, query=0),
        private(f"{name}_backward"): attention(5, query=1),
    }
    fused[ONEDNN_LINEAR] = lambda rows, weight, *_, **__: 2 * math.prod(rows) * weight[0]
    fused.pop(None, None)
    with FlopCounterMode(display=False, custom_mapping=fused) as counter:
        work()
    return counter.get_total_flops()


class Arithmetic:
    """An epoch's FLOPs: those of its method's own loss on its first rows, scaled to all tokens."""

    def __init__(self) -> None:
        self._sample: Batch | None = None
        self._tokens = 0

    def add(self, batch: Batch) -> None:
        if self._sample is None:
            self._sample = batch[:SAMPLE_ROWS]
        self._tokens += _computed_tokens(batch)

    def total(self, state: RunState, step: int) -> float:
        """A method's work may depend on its weights and its step, so these are the epoch's last."""
        assert self._sample is not None
        config = state.config
        sample = self._sample[self._sample.parts(config.tokens_at_once)[0]]
        if not config.method.has_known_step() or sample.weights is None:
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
        return sizes, batch.placeholders, batch.training_tokens.tolist(), batch.ends.tolist()
    return sizes, batch.placeholders
