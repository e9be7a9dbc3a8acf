"""What a rule of thumb scores on the tasks behind an accuracy, as a note beside it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lyot_ray.analysis.groups import Group
from lyot_ray.tasks.files import read_prompts
from lyot_ray.tasks.from_files import Files
from lyot_ray.tasks.random_graphs import Dag
from lyot_ray.tasks.shortcuts import BestShortcut
from lyot_ray.tasks.task import Task


def shortcut_note(scores: Mapping[str, Any]) -> str:
    """The note on the best shortcut, from what `BestShortcut.beside` returns."""
    note = f"The best shortcut, {scores['shortcut']}, scores {scores['shortcut_acc']:.3f}"
    if scores.get("hard_acc") is None:
        return f"{note}."
    hard = f"the {scores['hard_n']:,} task(s) where it is wrong or ties"
    return f"{note}. On {hard}, the model scores {scores['hard_acc']:.3f}."


def on_the_test_tasks(groups: Sequence[Group]) -> Iterator[str]:
    """Notes on the best shortcut for files and DAGs, which have no twins.

    They go by each row's first seed.
    """
    labels = defaultdict(list)
    for group in groups:
        scored, kind = group.counted, Task.choices.get(group.settings.get("task", ""), Task)
        if scored and issubclass(kind, Files | Dag):
            answers = group.predictions(scored[0])
            if len(answers) and (node_ids := group.settings.get("data.node_ids")):
                tasks = read_prompts(answers["prompt"].to_pylist(), node_ids).tasks
                best = BestShortcut.of(tasks.graphs)
                labels[best.name, f"{best.accuracy:.3f}"].append(group.label)
    for (name, accuracy), arms in labels.items():
        yield f"The best shortcut, {name}, scores {accuracy} on the test tasks: {', '.join(arms)}."
