"""Does the answer rest on each thought? A donor's replaces it, and the model goes on."""

from typing import Any

import numpy as np

from lyot_ray.analysis.statistics import interval_across_tasks
from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.probes import answers
from lyot_ray.tasks.examples import Bools, Examples, Ints


def obstacle(model: TrainedModel, tasks: Examples) -> str | None:
    """Why these tasks can't be patched, if they can't."""
    if why := model.why_no_patch():
        return why
    if not answers.usual_thoughts(model, tasks).any():
        return "the model has no thoughts"
    if not tasks.donors():
        return "it takes generated graphs with a twin, whose branches can change places"
    return None


def patching_table(model: TrainedModel, tasks: Examples) -> list[dict[str, Any]]:
    """A row for each thought and kind of donor, over the tasks that have both."""

    def flips(some: Examples, thoughts: Ints, patch: answers.Patch | None = None) -> Bools:
        written = answers.ask(model, some, thoughts, patch).answer
        return ~some.is_right(written) & ~some.is_stray(written)

    if obstacle(model, tasks):
        return []
    thoughts, rows = answers.usual_thoughts(model, tasks), []
    unpatched = flips(tasks, thoughts)
    had = answers.has_thought(answers.states_and_thoughts(model, tasks, thoughts)[1])
    for branch, (donors, has_one) in tasks.donors().items():
        _, donated = answers.states_and_thoughts(model, donors, thoughts)
        both_had = had & answers.has_thought(donated)
        for number in range(1, int(thoughts.max()) + 1):
            if (has := has_one & both_had[:, number - 1]).any():
                patch = {number: donated[np.flatnonzero(has), number - 1]}
                flipped = float(flips(tasks[has], thoughts[has], patch).mean())
                count = int(has.sum())
                low, high = interval_across_tasks(flipped, count)
                shares = {"flipped": flipped, "low": low, "high": high}
                base = {"unpatched": float(unpatched[has].mean()), "n": count}
                rows.append({"thought": number, "branch": branch, **shares, **base})
    return sorted(rows, key=lambda row: row["thought"])
