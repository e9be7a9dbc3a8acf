"""Readouts whose gradients flow through only their own last passes."""

from torch import Tensor

from lyot_ray.model.backbone import Backbone
from lyot_ray.model.feedback import Feedback
from lyot_ray.model.inputs import Inputs
from lyot_ray.model.tuned import prompt_memories, tail_states


def truncated_readouts(
    backbone: Backbone,
    inputs: Inputs,
    wanted: Tensor,
    backprop_passes: int,
    feedback: Feedback | None,
    truncates_prompt: bool,
) -> Tensor:
    """[row, stage, width]: the `wanted` readouts, each with a graph through its own last passes.

    Readouts of different passes need different graphs, so each pass's rows run on their own. They
    share the prompt's graph, unless it `truncates_prompt`. That fixes earlier keys and values too,
    which takes the plain loop: the tuned one builds no keys, so their weights would get a gradient.
    """
    body = backbone.causal_lm.base_model
    memories = [] if truncates_prompt else prompt_memories(body, inputs)

    def states(part: Inputs, rows: Tensor) -> Tensor:
        if truncates_prompt:
            return backbone.plain_states(part, backprop_passes, feedback)
        return tail_states(body, part, [each[rows] for each in memories], backprop_passes, feedback)

    found = next(backbone.parameters()).new_zeros(*wanted.shape, backbone.shape.n_embd)
    # A readout belongs to the pass of its row's last thought, whatever other rows do after that.
    own_pass = inputs.is_thought.cumsum(dim=1).gather(1, inputs.readout)
    whole = min(backprop_passes, len(inputs.passes))
    for passes in range(whole, len(inputs.passes) + 1):
        ends_here = wanted & (own_pass.clamp(min=whole - 1) == passes - 1)
        rows = ends_here.any(dim=1).nonzero()[:, 0]
        if len(rows):
            part = inputs[rows].first_passes(passes, int(inputs.readout[ends_here].max()) + 1)
            read = part.read(states(part, rows)).to(found)
            found = found.index_add(0, rows, read * ends_here[rows, :, None])
    return found
