"""`lyot audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lyot_ray import hub
from lyot_ray.analysis.tables import Table
from lyot_ray.cli.options import FieldOptions, Form, parse_fields
from lyot_ray.cli.output import Format, show, show_json
from lyot_ray.cli.records import show_first_record, show_first_records
from lyot_ray.errors import InputError

if TYPE_CHECKING:
    from lyot_ray.tasks.files import TaskFile


def audit(
    sources: Annotated[
        list[str], typer.Argument(metavar="FILE_OR_SPACE", help="Task files, or a search space.")
    ],
    arm: Annotated[str | None, typer.Option(help="The space's arm, if not its first.")] = None,
    node_ids: Annotated[int, typer.Option(min=2, max=4096, help="The ids a file may use.")] = 31,
    field: FieldOptions = None,
    form: Form = Format.TABLE,
) -> None:
    """Report tasks' depths, overlap and shortcuts."""
    from lyot_ray.tasks.audit import audit as audit_tasks

    first = Path(sources[0])
    if first.suffix == ".py" or not (first.suffix or first.exists() or "/" in sources[0]):
        if len(sources) > 1 or field:
            raise InputError("audit takes one search space, or task files with any --field")
        found = audit_tasks(_space_splits(sources[0], arm))
    else:
        found = _audit_files(sources, node_ids, parse_fields(field))
    if form is Format.JSON:
        return show_json(found)

    shortcuts = [(name, f"{share:.3f}") for name, share in found["shortcuts"].items()]
    splits = [(name, *counts.values()) for name, counts in found["splits"].items()]
    note = "Chance is 0.5, and a tie counts as half. Below 0.5, the opposite rule works."
    kind, depth = ("graphs", "hops") if shortcuts else ("questions", "steps")
    tables = [
        Table(("split", "tasks", f"repeated {kind}"), splits, f"{found['tasks']:,} tasks"),
        Table((depth, "tasks"), list(found["depths"].items()), "Depths"),
        Table(("shortcut", "accuracy"), shortcuts, "Picking a candidate with no search", [note]),
        Table(("splits", f"shared {kind}"), list(found["overlap"].items()), "Overlap"),
    ]
    parts = ("depths", "shortcuts", "overlap")
    flat = [
        ("tasks", "", found["tasks"]),
        *(("repeats", name, counts["repeats"]) for name, counts in found["splits"].items()),
        *((p, *item) for p in parts for item in found[p].items()),
    ]
    show(Table(("section", "name", "value"), flat), form, [table for table in tables if table.rows])


def _audit_files(sources: list[str], node_ids: int, given: dict[str, str]) -> dict[str, Any]:
    from lyot_ray.tasks.audit import audit as audit_tasks
    from lyot_ray.tasks.audit import audit_texts, holds_text
    from lyot_ray.tasks.fields import PARTS, Fields
    from lyot_ray.tasks.files import read_parts
    from lyot_ray.tasks.text_files import read_text_file

    paths, fields = {source: hub.local_path(source) for source in sources}, Fields.of(given)
    if not given and not holds_text(paths[sources[0]]):
        return audit_tasks({source: read_parts(path, node_ids) for source, path in paths.items()})
    files = {}
    for source, path in paths.items():
        files[source] = read_text_file(path, fields, need_answers=False)
        files[source].require(fields, PARTS, path)
        show_first_record(path, files[source])
    return audit_texts(files)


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
    show_first_records([config])
    sample = config.data.model_copy(update={"train_graphs": config.data.train_graphs or 10_000})
    data = RunData(config.model_copy(update={"data": sample}))
    splits = {split.name.lower(): data.split(split) for split in Split}
    return {name: [TaskFile.of(tasks)] for name, tasks in splits.items()}
