"""The logit lens: where each thought puts its probability, task by task.

Thought k is the hidden state that stage k-1 is read from, so it should hold the ring at k hops.
"""

from statistics import fmean

import numpy as np

from lyot_ray.records import LENS, Score
from lyot_ray.tasks.examples import Examples, Floats, Ints

ONE_ARM_RATIO = 4.0
"""A thought follows one branch when its top token is in the ring, this far above the rest of it."""


def lens_summary(scores: dict[str, Score]) -> dict[str, Score]:
    """`lens/*`, from `lens_scores`: means over the thoughts, and its `thoughts/one_arm`."""
    summary = {}
    for part in ("frontier", "strongest", "weakest"):
        if own := [score for name, score in scores.items() if name.endswith(f"/{part}")]:
            summary[f"{LENS}{part}"] = Score(fmean(score.value for score in own), own[0].n)
    if "thoughts/one_arm" in scores:
        summary[f"{LENS}one_arm"] = scores["thoughts/one_arm"]
    return summary


def lens_scores(tasks: Examples, probabilities: Floats, final_stages: Ints) -> dict[str, Score]:
    """`thoughtK/*`, and `thoughts/one_arm`: the share of tasks where most follow one branch.

    A model that picks a branch at random averages 0.5 on each, as one that holds both does. So
    `strongest` and `weakest` rank the ring's members within each task, before the mean.
    """
    scores: dict[str, Score] = {}
    votes = np.zeros((2, len(tasks)))
    for stage in range(int(final_stages.max())):
        asked = final_stages > stage
        at_stage = probabilities[asked, stage]
        on_nodes = at_stage[:, : tasks.vocabulary.node_ids]
        parts = tasks[asked].regions(stage + 1)
        values = {name: (on_nodes * part).sum(axis=1) for name, part in parts.items()}
        ring, branches = parts["frontier"], parts["frontier"].sum(axis=1) > 1
        second, first = np.sort(on_nodes * ring, axis=1)[:, -2:].T
        one_arm = branches & (first == at_stage.max(axis=1)) & (first > ONE_ARM_RATIO * second)
        values.update(strongest=first, weakest=np.where(ring, on_nodes, 1).min(axis=1))
        values.update(one_arm=one_arm[branches])
        for name, each in values.items():
            if len(each):
                scores[f"thought{stage + 1}/{name}"] = Score(float(each.mean()), len(each))
        votes[:, asked] += one_arm, branches
    if (judged := votes[1] > 0).any():
        most = 2 * votes[0, judged] > votes[1, judged]
        scores["thoughts/one_arm"] = Score(float(most.mean()), len(most))
    return scores
