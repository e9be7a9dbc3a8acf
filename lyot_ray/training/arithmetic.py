"""A run's arithmetic, by torch's own counter."""

import copy
import math
from collections.abc import Callable

from torch.utils.flop_counter import FlopCounterMode

from lyot_ray.checkpoints.starting import feedback_of
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.inputs import Inputs
from lyot_ray.model.private import private
from lyot_ray.training.process import callers_settings_kept
from lyot_ray.training.state import RunState

_COUNTED: dict[str, int] = {}


def flops(work: Callable[[], object]) -> int:
    """Those of matrix products, with the CPU's fused attention, which torch doesn't count."""

    def attention(products: int, query: int) -> Callable[..., int]:
        return lambda *shapes, **_: 2 * products * math.prod(shapes[query]) * shapes[query + 1][2]

    name = "torch:ops.aten._scaled_dot_product_flash_attention_for_cpu"
    fused = {
        private(name): attention(2, query=0),
        private(f"{name}_backward"): attention(5, query=1),
    }
    fused.pop(None, None)
    with FlopCounterMode(display=False, custom_mapping=fused) as counter:
        work()
    return counter.get_total_flops()


def training_flops(state: RunState, inputs: Inputs) -> int:
    """Of a forward and a backward pass over those rows, all of which cost the same.

    Every model is counted through transformers' own forward, so that the tuned loop's savings
    don't pass for a method's. It runs on a copy, since counting may round differently.
    """
    config, row = state.config, inputs[:1]
    further = sum(training_flops(state, rows) for rows, _ in inputs.further)
    if config.model.pretrained:
        return _text_flops(state.stepped, inputs) + further
    key = repr((config.model, config.thought, row.context.shape, row.passes, row.valid.shape))
    if key not in _COUNTED:
        backbone = copy.deepcopy(state.stepped).eval()
        feedback = feedback_of(config.thought, backbone, config.seed)

        def step() -> None:
            states = backbone.plain_states(row, None, feedback and feedback.eval())
            backbone.head(row.read(states)).sum().backward()

        with callers_settings_kept():  # a user's thought may draw at random
            _COUNTED[key] = flops(step)
    return _COUNTED[key] * len(inputs) + further


def _text_flops(backbone: Backbone, inputs: Inputs) -> int:
    """Its rows all differ, so this is by formula: six for a weight's each use, and attention."""
    shape, lengths = backbone.shape, inputs.lengths().double()
    labels = (inputs.readout[:, -1] - inputs.readout[:, 0] + 1).sum()
    in_blocks = lengths.sum() * sum(matrix.numel() for matrix in backbone.matrices())
    attention = 2 * shape.n_layer * shape.n_embd * lengths.square().sum()
    return 6 * int(in_blocks + attention + labels * shape.n_embd * len(backbone.vocabulary))
