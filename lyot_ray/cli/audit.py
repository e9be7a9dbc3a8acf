"""`lyot audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lyot_ray.analysis.tables import Table
from lyot_ray.cli.options import Form
from lyot_ray.cli.output import Format, show, show_json
from lyot_ray.errors import InputError

if TYPE_CHECKING:
    from lyot_ray.tasks.files import TaskFile


def audit(
    sources: Annotated[
        list[str], typer.Argument(metavar="FILE_OR_SPACE", help="Task files, or a search space.")
    ],
    arm: Annotated[str | None, typer.Option(help="The space's arm, if not its first.")] = None,
    node_ids: Annotated[int, typer.Option(min=2, max=4096, help="The ids a file may use.")] = 31,
    form: Form = Format.TABLE,
) -> None:
    """Report tasks' depths, overlap and shortcuts."""
    from lyot_ray.tasks.audit import audit as audit_tasks
    from lyot_ray.tasks.files import read_parts

    first = Path(sources[0])
    if first.suffix == ".py" or not (first.suffix or first.exists() or "/" in sources[0]):
        if len(sources) > 1:
            raise InputError("audit takes one search space, or any number of task files")
        found = audit_tasks(_space_splits(sources[0], arm))
    else:
        found = audit_tasks({source: read_parts(Path(source), node_ids) for source in sources})
    if form is Format.JSON:
        return show_json(found)

    shortcuts = [(name, f"{share:.3f}") for name, share in found["shortcuts"].items()]
    splits = [(name, *counts.values()) for name, counts in found["splits"].items()]
    note = "Chance is 0.5, and a tie counts as half. Below 0.5, the opposite rule works."
    tables = [
        Table(("split", "tasks", "repeated graphs"), splits, f"{found['tasks']:,} tasks"),
        Table(("hops", "tasks"), list(found["depths"].items()), "Depths"),
        Table(("shortcut", "accuracy"), shortcuts, "Picking a candidate with no search", [note]),
        Table(("splits", "shared graphs"), list(found["overlap"].items()), "Overlap"),
    ]
    parts = ("depths", "shortcuts", "overlap")
    flat = [
        ("tasks", "", found["tasks"]),
        *((p, *item) for p in parts for item in found[p].items()),
    ]
    show(Table(("section", "name", "value"), flat), form, [table for table in tables if table.rows])


def _space_splits(name: str, arm: str | None) -> dict[str, list["TaskFile"]]:
    """What the first seed of the arm's first config would see. Fresh graphs are a sample."""
    from lyot_ray.sweep.planning.plan import Choices, Planner
    from lyot_ray.sweep.planning.space import find_space, load_space
    from lyot_ray.tasks.files import TaskFile
    from lyot_ray.tasks.splits import Split
    from lyot_ray.training.data import RunData

    space = load_space(find_space(name))
    choices = Choices([arm or next(iter(space.arms))])
    config = Planner(space, choices, space.profiles[0], "audit").plan()[0].config
    sample = config.data.model_copy(update={"train_graphs": config.data.train_graphs or 10_000})
    data = RunData(config.model_copy(update={"data": sample}))
    splits = {split.name.lower(): data.split(split) for split in Split}
    return {name: [TaskFile(tasks, 0 * tasks.depth, True)] for name, tasks in splits.items()}
