"""The logit lens on single examples."""

import numpy as np
import torch

from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.probes import answers
from lyot_ray.probes.graph_picture import GraphLens
from lyot_ray.probes.picture import Lens
from lyot_ray.tasks.examples import Examples, Floats, Ints
from lyot_ray.tasks.graphs import Graphs

KINDS: dict[type, type[Lens]] = {Graphs: GraphLens}
"""The examples that have a picture of their own."""


def lens_of(model: TrainedModel, task: Examples, probabilities: Floats) -> Lens:
    steps, repeats = task.table().get("steps", [[]])[0], model.settings.get("c_thought", 1)
    meanings = [each for each in model.method.meanings(steps) for _ in range(repeats)]
    return KINDS.get(type(task), Lens)(task, probabilities, meanings)


@torch.no_grad()
def lens_probabilities(
    model: TrainedModel, tasks: Examples, thoughts: Ints, patch: answers.Patch | None = None
) -> list[Floats]:
    """[thought, token] for each task, and last the answer's first token."""
    states, fed_back = answers.states_and_thoughts(model, tasks, thoughts, patch)
    found = model.model.logits(states.to(model.device)).softmax(dim=-1).cpu().numpy()
    answer = answers.ask(model, tasks, thoughts, patch, with_probabilities=True)
    found[:, -1] = answer.probabilities[:, -1]
    had = answers.has_thought(fed_back)
    return [own[[*np.flatnonzero(row), -1]] for own, row in zip(found, had, strict=True)]
