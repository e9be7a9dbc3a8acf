"""What `ls`, `show` and `rm` print for people."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from lyot_ray.analysis.tables import Table, share_text
from lyot_ray.cli.output import size_text

if TYPE_CHECKING:
    from lyot_ray.runs.lookup import StoredRun
    from lyot_ray.runs.removal import Deletion

Record = dict[str, Any]


def of_sweeps(records: Sequence[Record]) -> list[Table]:
    lines = [
        {
            "sweep": each["sweep"],
            "profile": each["profile"],
            "runs": ", ".join(f"{count:,} {status}" for status, count in each["statuses"].items()),
            "disk": size_text(each["bytes"]),
            "written": "now" if each["is_running"] else _local_day(each["written"]),
        }
        for each in records
    ]
    weights, whole = (sum(each[key] for each in records) for key in ("checkpoint_bytes", "bytes"))
    note = f"{size_text(whole)} in all, of which checkpoints take {size_text(weights)}."
    return [Table.of(lines, notes=[note])] if lines else []


def _local_day(moment: Any) -> str | None:
    return moment and f"{moment.astimezone():%Y-%m-%d}"


def of_runs(records: Sequence[Record]) -> list[Table]:
    columns = ("run", "arm", "seed", "status", "epoch", "stage", "val", "test")
    tables = []
    for sweep, own in groupby(records, key=lambda each: each["sweep"]):
        rows = [
            (
                *(each["run_id"], each["label"], each["seed"], each["status"]),
                f"{each['epochs']}/{each['max_epochs']}",
                each["stage"] if each["epochs"] else None,
                *(share_text(each["eval_acc"]), share_text(each["test_acc"])),
            )
            for each in own
        ]
        tables.append(
            Table(
                columns,
                rows,
                sweep,
                ["val: the latest accuracy. test: that of the tested weights."],
            )
        )
    return tables


def of_one_run(run: Record) -> list[Table]:
    steps = f"{run['steps']:,}"
    if run["trained_steps"] < run["steps"]:
        steps += f", of which it trained {run['trained_steps']:,} itself"
    test_acc = f"{run['test_acc']:.3f}, on {run['test_n']:,} tasks" if run["test_n"] else None
    tested = None
    if run["tested_epoch"] not in (None, run["epochs"]):
        tested = f"those of epoch {run['tested_epoch']}, its best"
    ending = {
        "status": ": ".join(filter(None, [run["status"], run["reason"]])),
        "epochs": f"{run['epochs']} of {run['max_epochs']}",
        "steps": steps,
        "validation acc": share_text(run["eval_acc"]),
        "test acc": test_acc,
        "tested weights": tested,
        "training time": f"{run['train_seconds']:,.0f} s",
        "hardware": run["hardware"],
        "code": run["code_version"],
    }
    title = f"Run {run['run_id']}: {run['label']}, seed {run['seed']}, in {run['sweep']}"
    stays = [
        (
            stay["stage"],
            "-".join(map(str, sorted({stay["first_epoch"], stay["last_epoch"]}))),
            *(f"{stay['last_step']:,}", share_text(stay["gate_value"])),
            share_text(stay["eval_acc"]),
        )
        for stay in run["stages"]
    ]
    columns = ("stage", "epochs", "to step", f"its {run['gate']}", "validation acc")
    files = [
        (file["path"].removeprefix(f"{run['folder']}/"), size_text(file["bytes"]))
        for file in run["files"]
    ]
    tables = [
        Table(("result", "value"), [item for item in ending.items() if item[1]], title),
        Table(columns, stays, "Stages, with the scores at the end of each").without_empty_columns(),
        Table(("setting", "value"), _setting_lines(run["config"]), "Settings"),
        Table(("file", "size"), files, f"Files in {run['folder']}"),
    ]
    return [table for table in tables if table.rows]


def _setting_lines(config: Record) -> list[tuple[str, str]]:
    """A line for each top-level key, less what is unset."""

    def text(value: Any) -> str:
        if isinstance(value, list) and any(isinstance(item, dict) for item in value):
            return ", ".join(map(text, value))
        if not isinstance(value, dict):
            return str(value)
        options = (
            f"{k}={text(v)}" for k, v in value.items() if k != "name" and v not in (None, "")
        )
        inner = ", ".join(options)
        return f"{value['name']}({inner})".removesuffix("()") if "name" in value else inner

    return [(key, text(value)) for key, value in config.items() if value is not None]


def of_two_runs(found: Record) -> list[Table]:
    a, b = (f"{run['label']}, seed {run['seed']} ({run['run_id']})" for run in found["runs"])
    epoch, common = found["part_at_epoch"], found["common_epochs"]
    notes = [f"They trained identically for as long as both ran: {common} epoch(s)."]
    if epoch:
        notes = [f"They part at epoch {epoch}, after {common} identical epoch(s)."]
    at_epoch = {f"{key} at epoch {epoch}": pair for key, pair in found["at_that_epoch"].items()}
    differences = found["settings"] | at_epoch | found["outcome"] | found["provenance"]
    rows = [(key, *map(_exact, pair)) for key, pair in differences.items()]
    return [Table(("setting or result", a, b), rows, "What differs", notes)]


def _exact(value: Any) -> str:
    if value is None:
        return "-"
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _at(run: "StoredRun") -> str:
    return run.row.run_id + (f"@{run.epoch}" if run.epoch else "")


def of_deletions(plan: Sequence["Deletion"], only_checkpoints: bool) -> Table:
    from lyot_ray.analysis.labels import config_label

    rows = [
        (
            each.folder.name,
            *(
                (config_label(run.row), run.row.seed, _at(run), run.row.status)
                if (run := each.run)
                else ("shared checkpoints", None, None, None)
            ),
            size_text(each.bytes),
        )
        for each in plan
    ]
    count = sum(each.run is not None for each in plan)
    title = f"To be deleted: {count} run(s), with their metrics, checkpoints and logs"
    note = "It can't be undone. A sweep's command trains a deleted run again."
    if only_checkpoints:
        title = f"To be deleted: the checkpoints of {count} run(s)"
        note = "Their scores stay, but those weights can never be continued, evaluated or probed."
    return Table(("sweep", "arm", "seed", "run", "status", "size"), rows, title, [note])
