"""`lyot eval`."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import typer

from lyot_ray.analysis.tables import Table, interval_text, share_text
from lyot_ray.cli.options import (
    DEFAULT_RESULTS,
    Endpoint,
    Form,
    Results,
    Runs,
    Space,
    parse_overrides,
)
from lyot_ray.cli.output import Format, say, show

SET_HELP = "Change the graphs: task, its options, data.test_graphs or data.id_pool."


def evaluate(
    runs: Runs,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help=SET_HELP)
    ] = None,
    tasks: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Tasks to use in place of generated ones.")
    ] = None,
    thoughts: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="For every task, in place of one a hop.")
    ] = None,
    space: Space = None,
    results: Results = DEFAULT_RESULTS,
    endpoint: Endpoint = None,
    form: Form = Format.TABLE,
) -> None:
    """Score runs on other graphs, and keep the scores in the store."""
    from lyot_ray.runs.lookup import find_runs
    from lyot_ray.store.location import Location

    found = find_runs(Location.parse(results, endpoint), runs)
    from lyot_ray.probes.generalisation import Request, evaluate_runs
    from lyot_ray.probes.loading import use_idle_cores
    from lyot_ray.sweep.space import load_classes

    load_classes(space)
    use_idle_cores(min(json.loads(run.row.config)["model"]["n_embd"] for run in found))
    records = evaluate_runs(found, Request.of(tasks, parse_overrides(overrides), thoughts), say)
    by_tasks = defaultdict(list)
    for record in records:
        by_tasks[record["tasks"]].append(record)
    tables = []
    for each in by_tasks.values():
        tables += [_readable(each), *([_controls(each)] if "shortcut" in each[0] else [])]
    show(Table.of(records), form, tables)


def _readable(records: list[dict[str, Any]]) -> Table:
    depths = sorted({each["depth"] for record in records for each in record["by_depth"]})
    lines = []
    for record in records:
        by_depth = {each["depth"]: each["acc"] for each in record["by_depth"]}
        lines.append(
            {
                **{"arm": record["label"], "seed": record["seed"], "run": record["run_id"][:6]},
                "acc": share_text(record["acc"]),
                "95% interval": interval_text(record["low"], record["high"]),
                "neither": share_text(record["no_candidate"]),
                **{f"depth {d}": share_text(by_depth.get(d)) for d in depths if len(depths) > 1},
            }
        )
    first = records[0]
    thoughts = "" if first["thoughts"] is None else f", with {first['thoughts']} thoughts"
    size = f"{first['n']:,} tasks" + (f" of depth {depths[0]}" if len(depths) == 1 else "")
    note = f"{size}. Chance is 0.5. neither: the answer was no candidate."
    return Table.of(lines, f"Accuracy on {first['tasks']}{thoughts}", [note])


def _controls(records: list[dict[str, Any]]) -> Table:
    lines = [
        {
            **{"arm": record["label"], "seed": record["seed"], "acc": share_text(record["acc"])},
            "shortcut": share_text(record["shortcut_acc"]),
            "hard tasks": record["hard_n"],
            "acc on those": share_text(record["hard_acc"]),
            "fixed thoughts": share_text(record.get("fixed_acc")),
        }
        for record in records
    ]
    rules = " or ".join(dict.fromkeys(record["shortcut"] for record in records))
    notes = [f"shortcut: {rules}, the best with no search. It is wrong or ties on the hard tasks."]
    if counts := {str(r["fixed_thoughts"]): None for r in records if "fixed_acc" in r}:
        notes.append(
            f"fixed thoughts: with {' or '.join(counts)} for every task, which hides its depth."
        )
    return Table.of(lines, "Against the best shortcut", notes).without_empty_columns()
